#include "gpu/layout/kv_cache.h"

namespace windlass::gpu {

KvCache::KvCache(Device& device, const CacheLayout& layout, std::int64_t blocks) : layout_(layout) {
  const std::string purpose = "one of the " + std::to_string(layout.lanes) + " parts of a KV cache";
  const std::size_t bytes = layout.lane_block_bytes(page_bytes) * static_cast<std::size_t>(blocks);
  for (int lane = 0; lane < layout.lanes; ++lane) lanes_.push_back(device.allocate(bytes, purpose));
}

bool KvCache::holds_fp8() const {
  return std::ranges::any_of(layout_.layers, [](const CacheLayer& layer) { return layer.page.type == DType::fp8; });
}

Region KvCache::layer(int index) const {
  const CacheLayer& layer = placement(index);
  return lanes_[static_cast<std::size_t>(layer.lane)].region() + layer.place * page_bytes(layer.page);
}

Region KvCache::layer_for_rows(int index, std::int64_t width) const {
  const Region region = layer(index);
  if (width != std::int64_t{shape(index).kv_heads} * shape(index).head_size) {
    throw GraphError("a row of " + std::to_string(width) + " does not fit the KV cache");
  }
  return region;
}

}  // namespace windlass::gpu
