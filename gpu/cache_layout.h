// The sizes of the KV cache. kernels/cache_layout.cl has the order of its elements.
#pragma once

#include "gpu/kernels/arguments.h"
#include "graph/backend.h"

namespace windlass::gpu {

inline constexpr int kPageTokens = args::kTokensInPage;

// One page of one layer: keys and values, with heads padded to whole blocks of 8 channels.
inline std::size_t page_bytes(const CacheShape& shape) {
  const auto width = static_cast<std::size_t>(round_up(shape.head_size, 8));
  return std::size_t{2} * kPageTokens * shape.kv_heads * width * size_of(shape.type);
}

}  // namespace windlass::gpu
