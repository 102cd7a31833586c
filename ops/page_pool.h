// Keys and values in pages, laid out for the attention kernel: [page][kv head][keys, values].
#pragma once

#include "ops/kernels/kernels.h"

namespace windlass::cpu {

// Throws if the pages cannot hold heads so wide.
void check_head_size(int head_size);

// A view of one layer of the KV cache, or of scratch.
struct PagePool {
  std::byte* data = nullptr;
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;

  std::int64_t part_bytes() const { return std::int64_t{kPageTokens} * head_size * size_of(type); }
  std::int64_t page_bytes() const { return 2 * part_bytes() * kv_heads; }

  PagedHead head(std::int64_t kv_head, const std::int32_t* pages, std::int32_t first_page) const;
  // Stores `count` of a token's channels, numbered across its heads from `first`.
  void write(const Kernels& kernels, CachePart part, std::int64_t slot, std::int64_t first, const float* values,
             std::int64_t count) const;
};

}  // namespace windlass::cpu
