// The sizes of the KV cache. kernels/cache_layout.cl has the order of its elements.
#pragma once

#include "gpu/kernels/arguments.h"
#include "graph/backend.h"

namespace windlass::gpu {

inline constexpr int kPageTokens = args::kTokensInPage;

constexpr std::int32_t cached_code_of(DType type) {
  return type == DType::fp8 ? args::kCachedFp8 : static_cast<std::int32_t>(type);
}

// One page of one layer, with heads padded to whole blocks of 8 channels.
inline std::size_t page_bytes(PageShape shape) {
  shape.head_size = static_cast<int>(round_up(shape.head_size, 8));
  return shape.bytes(kPageTokens);
}

}  // namespace windlass::gpu
