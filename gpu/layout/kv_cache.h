// The paged KV cache. Each lane (graph/cache.h) is a buffer of its own, so none nears the device's limit.
// kernels/cache_layout.cl has the layout inside a page.
#pragma once

#include <vector>

#include "gpu/layout/cache_layout.h"
#include "gpu/runtime/device.h"

namespace windlass::gpu {

class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, const CacheLayout& layout, std::int64_t blocks);

  bool holds_fp8() const;
  // These throw GraphError if the cache has no such layer.
  const CacheLayer& placement(int index) const { return layout_.layer(index); }
  const PageShape& shape(int index) const { return placement(index).page; }
  // From the layer's page 0 on.
  Region layer(int index) const;
  // The same, for a write. It also throws unless a token's keys are `width` wide.
  Region layer_for_rows(int index, std::int64_t width) const;

 private:
  CacheLayout layout_;
  std::vector<Buffer> lanes_;
};

}  // namespace windlass::gpu
