// The reference back end's values, and its ops over them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "graph/backend.h"

namespace windlass::reference {

// Doubles hold every element type exactly.
struct Tensor {
  std::vector<std::int64_t> sizes;
  std::vector<double> data;

  Tensor(const TensorType& type, const Extents& extents) : data(type.elements(extents)) {
    for (const Dim& dim : type.shape) sizes.push_back(dim.at(extents));
  }

  Tensor(std::int64_t rows, std::int64_t width) : sizes{rows, width}, data(rows * width) {}

  std::int64_t width() const { return sizes.back(); }
  std::int64_t rows() const { return std::ssize(data) / width(); }
  // Part `index`, when the data is cut into parts of `size`.
  std::span<double> part(std::int64_t index, std::int64_t size) { return std::span(data).subspan(index * size, size); }
  std::span<double> row(std::int64_t index) { return part(index, width()); }
  std::int64_t integer(std::int64_t index) const { return static_cast<std::int64_t>(data.at(index)); }

  // Row `index` of an i32 matrix, as the record it holds.
  template <class Record>
  Record record(std::int64_t index) {
    std::array<std::int32_t, sizeof(Record) / 4> words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = static_cast<std::int32_t>(row(index)[i]);
    return std::bit_cast<Record>(words);
  }
};

// Layers that share a block overwrite each other here as they do on a device, but reading what is lost throws.
class Cache {
 public:
  Cache() = default;
  Cache(CacheLayout layout, std::int64_t page_size, std::int64_t blocks)
      : layout_(std::move(layout)), page_size_(page_size), blocks_(blocks) {}

  const CacheLayer& layer(int index) const { return layout_.layer(index); }
  std::int64_t page_size() const { return page_size_; }
  // A page is a number of entries: its keys and then its values, or one part of a state.
  void write(int layer, std::int64_t page, std::int64_t entry, std::span<const double> values);
  std::span<double> read(int layer, std::int64_t page, std::int64_t entry);

 private:
  struct Block {
    PageShape shape;
    std::map<std::pair<std::int64_t, std::int64_t>, std::pair<int, std::vector<double>>> entries;  // with the writer
  };

  Block& block_of(const CacheLayer& layer, std::int64_t page);

  CacheLayout layout_;
  std::int64_t page_size_ = 0;
  std::int64_t blocks_ = 0;
  std::map<std::pair<int, std::int64_t>, Block> written_;  // by lane and block
};

// One node's operands. Absent inputs are null, and outputs start as zeros.
struct Call {
  const Node& node;
  std::vector<Tensor*> inputs;
  std::vector<Tensor*> outputs;
  Cache& cache;
  bool rounds_codes = false;  // as in DeviceInfo

  Tensor& in(int index = 0) const { return *inputs.at(index); }
  Tensor& out(int index = 0) const { return *outputs.at(index); }
};

inline double rounded(DType type, double value) {
  return is_float(type) || type == DType::fp8 ? round_to(type, static_cast<float>(value)) : value;
}

double activated(Activation function, double x);
// Each run of x that is as wide as the gain.
void normalise(const op::Norm& norm, Tensor& x);
// Steps 1 to 4 of op::Linear.
Tensor product(const op::Linear& op, Tensor x, bool rounds_codes);
// The flat index in `from` that broadcasts to flat index `index` of `to`.
std::int64_t broadcast_index(std::span<const std::int64_t> from, std::span<const std::int64_t> to, std::int64_t index);

void compute(const op::Add&, const Call& call);
void compute(const op::Multiply&, const Call& call);
void compute(const op::Negate&, const Call& call);
void compute(const op::Activate& op, const Call& call);
void compute(const op::Clamp& op, const Call& call);
void compute(const op::Convert&, const Call& call);
void compute(const op::Reshape&, const Call& call);
void compute(const op::Transpose& op, const Call& call);
void compute(const op::Broadcast&, const Call& call);
void compute(const op::Slice& op, const Call& call);
void compute(const op::Split& op, const Call& call);
void compute(const op::VariadicSplit& op, const Call& call);
void compute(const op::Concat& op, const Call& call);
void compute(const op::Gather& op, const Call& call);
void compute(const op::Embed& op, const Call& call);
void compute(const op::OverlayRows& op, const Call& call);
void compute(const op::WriteRows&, const Call& call);
void compute(const op::Norm& op, const Call& call);
void compute(const op::RopeTables& op, const Call& call);
void compute(const op::Rope& op, const Call& call);
void compute(const op::CacheWrite& op, const Call& call);
void compute(const op::PagedAttention& op, const Call& call);
void compute(const op::SegmentAttention& op, const Call& call);
void compute(const op::GatedDelta& op, const Call& call);
void compute(const op::Linear& op, const Call& call);
void compute(const op::Route& op, const Call& call);
void compute(const op::ExpertLinear& op, const Call& call);
void compute(const op::ExpertSum& op, const Call& call);
void compute(const op::SetHistory&, const Call& call);
void compute(const op::Sample& op, const Call& call);

}  // namespace windlass::reference
