// A weight matrix in the one layout that serves decode, prefill and embedding.
//
// A panel holds `panel_width` of the weight's rows, which are the product's columns, side by side: one to a vector
// lane, so sums never cross lanes. It is a single run of memory in the order it is read. f32 and f16 are
// [depth][lane]; bf16 is [depth / 2][lane][2], so that a shift and a mask widen it. Zeros pad both dimensions.
#pragma once

#include "graph/weight.h"
#include "ops/kernels/kernels.h"

namespace windlass::cpu {

class PackedWeight {
 public:
  // Only lays it out. Its bytes come with `place`, and their values with `pack_panel`.
  PackedWeight(Weight weight, int panel_width);

  const Weight& weight() const { return weight_; }
  std::int64_t depth() const { return depth_; }
  std::int64_t panel_bytes() const { return panel_bytes_; }
  std::int64_t panel_count() const { return ceil_div(weight_.rows(), width_); }
  std::size_t bytes() const { return panel_count() * panel_bytes_; }

  // `data` is zeroed, and may share ownership of a larger block.
  void place(std::shared_ptr<std::byte> data) { data_ = std::move(data); }
  void pack_panel(std::int64_t panel, std::vector<std::byte>& scratch) const;

  // The weight's side of a product with these panels.
  Product product(std::int64_t first_panel, std::int64_t count) const;
  // Writes `depth()` values.
  void unpack_row(std::int64_t row, float* to) const;

 private:
  std::byte* panel(std::int64_t index) const { return data_.get() + index * panel_bytes_; }

  Weight weight_;
  PanelFormat format_;
  std::int64_t width_;
  std::int64_t depth_;
  std::int64_t panel_bytes_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace windlass::cpu
