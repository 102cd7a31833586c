#include "gpu/kv_cache.h"

namespace windlass::gpu {

KvCache::KvCache(Device& device, const CacheShape& shape, std::int64_t pages) : shape_(shape) {
  const std::string purpose = "one of " + std::to_string(shape.layers) + " layers of a KV cache for " +
                              std::to_string(pages * kPageTokens) + " tokens";
  for (int index = 0; index < shape.layers; ++index) {
    layers_.push_back(device.allocate(page_bytes(shape) * static_cast<std::size_t>(pages), purpose));
  }
}

Region KvCache::layer(int index) const {
  if (index < 0 || index >= shape_.layers) {
    throw GraphError("the KV cache has " + std::to_string(shape_.layers) + " layers, so no layer " +
                     std::to_string(index));
  }
  return layers_[static_cast<std::size_t>(index)].region();
}

Region KvCache::layer_for_rows(int index, std::int64_t width) const {
  const Region region = layer(index);
  if (width != std::int64_t{shape_.kv_heads} * shape_.head_size) {
    throw GraphError("a row of " + std::to_string(width) + " does not fit the KV cache");
  }
  return region;
}

}  // namespace windlass::gpu
