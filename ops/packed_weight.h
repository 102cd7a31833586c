// A weight matrix in the one layout that serves decode, prefill and embedding.
//
// A panel holds `panel_width` of the weight's rows, which are the product's columns, side by side: one to a vector
// lane, so sums never cross lanes. It is a single run of memory in the order it is read. f32 and f16 are
// [depth][lane]; bf16 is [depth / 2][lane][2], so that a shift and a mask widen it. Zeros pad both dimensions.
//
// Coded weights are a run of groups: f16 scales [lane], any zeros [lane], then blocks of 32 codes. Half-block groups
// come in pairs, with both scales first. A block is 32-bit words [word][lane], whose byte b serves codes 4 * step + b.
// At 4 bits, a word has an even step below an odd one. Otherwise word s has step s in its low bits, and the spare bits
// of all the words, in order, make the remaining steps. So words are first read in order of address: in any other, a
// core's prefetcher loses the stream, and with it a third of the bandwidth.
#pragma once

#include "graph/weight.h"
#include "ops/kernels/kernels.h"

namespace windlass::cpu {

class PackedWeight {
 public:
  // The weight has one encoding. Only lays it out. Its bytes come with `place`, and their values with `pack_batch`.
  PackedWeight(Weight weight, int panel_width);

  const Weight& weight() const { return weight_; }
  std::int64_t depth() const { return depth_; }
  std::int64_t panel_bytes() const { return panel_bytes_; }
  std::int64_t panel_count() const { return ceil_div(weight_.rows(), width_); }
  std::size_t bytes() const { return panel_count() * panel_bytes_; }

  // `data` is zeroed, and may share ownership of a larger block.
  void place(std::shared_ptr<std::byte> data) { data_ = std::move(data); }
  std::int64_t batch_count() const { return ceil_div(weight_.rows(), batch_rows()); }
  void pack_batch(std::int64_t batch, std::vector<std::byte>& scratch) const;

  // The weight's side of a product with these panels.
  Product product(std::int64_t first_panel, std::int64_t count) const;
  // Writes `depth()` values.
  void unpack_row(std::int64_t row, float* to) const;

 private:
  std::byte* panel(std::int64_t index) const { return data_.get() + index * panel_bytes_; }
  std::int64_t batch_rows() const { return weight_.encoding().is_coded() ? weight_.coded_batch_rows() : width_; }
  // One lane's place in one group of a panel, or in a pair of them.
  struct CodedLane {
    std::uint16_t* scales;
    std::uint8_t* zero;
    std::uint16_t* fractional_zeros;
    std::uint32_t* words;
  };
  CodedLane locate(std::int64_t row, std::int64_t column) const;
  void pack_codes(std::int64_t first, std::int64_t count) const;
  void unpack_codes(std::int64_t row, float* to) const;

  Weight weight_;
  PanelFormat format_;
  Coding coding_;
  std::array<std::uint8_t, 16> table_{};
  std::int64_t width_;
  std::int64_t depth_;
  std::int64_t panel_bytes_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace windlass::cpu
