// The paged KV cache. Each layer's keys, and its values, are a buffer of their own, so one page id serves all layers
// and no buffer nears the device's limit. kernels/cache.cl has the layout inside one.
#pragma once

#include <vector>

#include "gpu/runtime/device.h"
#include "graph/backend.h"

namespace windlass::gpu {

inline constexpr int kPageSize = 16;

class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, const CacheShape& shape, std::int64_t pages);

  const CacheShape& shape() const { return shape_; }
  // Throws GraphError if the cache has no such layer.
  Region part(int layer, CachePart part) const;

 private:
  CacheShape shape_;
  std::vector<Buffer> buffers_;
};

}  // namespace windlass::gpu
