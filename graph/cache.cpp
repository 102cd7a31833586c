#include "graph/cache.h"

#include "graph/graph.h"

namespace windlass {

std::size_t PageShape::bytes(int page_size) const {
  return std::size_t{2} * page_size * kv_heads * head_size * size_of(type) + sizeof(float) * state_floats;
}

CacheLayout::CacheLayout(const CacheShape& shape) : lanes(shape.layers) {
  for (int lane = 0; lane < lanes; ++lane) {
    layers.push_back({.page = {shape.kv_heads, shape.head_size, shape.type}, .lane = lane, .pages_per_block = 1});
  }
}

const CacheLayer& CacheLayout::layer(int index) const {
  if (index < 0 || index >= std::ssize(layers) || layers[index].pages_per_block == 0) {
    throw GraphError("the KV cache has no layer " + std::to_string(index));
  }
  return layers[index];
}

std::size_t CacheLayout::lane_block_bytes(const std::function<std::size_t(const PageShape&)>& page_bytes) const {
  std::size_t bytes = 0;
  for (const CacheLayer& layer : layers) {
    if (layer.pages_per_block == 0) continue;
    const std::size_t own = layer.pages_per_block * page_bytes(layer.page);
    if (bytes != 0 && own != bytes) throw GraphError("the layers' pages do not fill blocks of one size");
    bytes = own;
  }
  return bytes;
}

}  // namespace windlass
