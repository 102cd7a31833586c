// The paged KV cache. Each layer is a buffer of its own, so one page id serves all layers and no buffer nears the
// device's limit. kernels/cache_layout.cl has the layout inside one.
#pragma once

#include <vector>

#include "gpu/cache_layout.h"
#include "gpu/runtime/device.h"

namespace windlass::gpu {

class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, const CacheShape& shape, std::int64_t pages);

  const CacheShape& shape() const { return shape_; }
  // Throws GraphError if the cache has no such layer.
  Region layer(int index) const;
  // The same, for a write. It also throws unless a token's keys are `width` wide.
  Region layer_for_rows(int index, std::int64_t width) const;

 private:
  CacheShape shape_;
  std::vector<Buffer> layers_;
};

}  // namespace windlass::gpu
