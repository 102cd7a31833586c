#include "ops/page_pool.h"

#include <algorithm>
#include <array>

#include "graph/graph.h"

namespace windlass::cpu {
namespace {

constexpr int kMaxHeadSize = 512;

template <class Element>
void write_column(const Element* from, std::int64_t count, std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) reinterpret_cast<Element*>(to)[i * kPageTokens] = from[i];
}

}  // namespace

void check_head_size(int head_size) {
  if (head_size > kMaxHeadSize) {
    throw GraphError("the CPU back end takes heads of at most " + std::to_string(kMaxHeadSize) + " channels, not " +
                     std::to_string(head_size));
  }
}

PagedHead PagePool::head(std::int64_t kv_head, const std::int32_t* pages, std::int32_t first_page) const {
  const std::byte* keys = data + 2 * kv_head * part_bytes();
  return {type, head_size, keys, keys + part_bytes(), page_bytes(), pages, first_page};
}

void PagePool::write(const Kernels& kernels, CachePart part, std::int64_t slot, std::int64_t first, const float* values,
                     std::int64_t count) const {
  const std::int64_t token = slot % kPageTokens;
  while (count > 0) {
    const std::int64_t channel = first % head_size;
    const std::int64_t run = std::min(count, head_size - channel);
    std::byte* keys = data + slot / kPageTokens * page_bytes() + first / head_size * 2 * part_bytes();
    std::byte* column = keys + (channel * kPageTokens + token) * size_of(type);
    if (part == CachePart::values) {
      kernels.narrow(values, keys + part_bytes() + (token * head_size + channel) * size_of(type), type, run);
    } else if (type == DType::f32) {
      write_column(values, run, column);
    } else if (type == DType::fp8) {
      for (std::int64_t i = 0; i < run; ++i) column[i * kPageTokens] = std::byte{to_fp8(values[i])};
    } else {
      std::array<std::uint16_t, kMaxHeadSize> halves;
      kernels.narrow(values, halves.data(), type, run);
      write_column(halves.data(), run, column);
    }
    first += run;
    values += run;
    count -= run;
  }
}

}  // namespace windlass::cpu
