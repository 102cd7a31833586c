#include "graph/reference/tensor.h"

namespace windlass::reference {

Cache::Block& Cache::block_of(const CacheLayer& layer, std::int64_t page) {
  const std::int64_t block = (layer.place + page) / layer.pages_per_block;
  if (page < 0 || block >= blocks_) throw GraphError("the cache has no page " + std::to_string(page));
  return written_[{layer.lane, block}];
}

void Cache::write(int layer, std::int64_t page, std::int64_t entry, std::span<const double> values) {
  const CacheLayer& where = layout_.layer(layer);
  Block& block = block_of(where, page);
  if (block.shape != where.page) block = {where.page, {}};
  auto& [writer, stored] = block.entries[{where.place + page, entry}];
  writer = layer;
  stored.assign(values.begin(), values.end());
  for (double& value : stored) value = rounded(where.page.type, value);
}

std::span<double> Cache::read(int layer, std::int64_t page, std::int64_t entry) {
  const CacheLayer& where = layout_.layer(layer);
  Block& block = block_of(where, page);
  const auto found = block.entries.find({where.place + page, entry});
  if (found == block.entries.end() || found->second.first != layer) {
    throw GraphError("layer " + std::to_string(layer) + " reads a part of page " + std::to_string(page) +
                     " that it has not written");
  }
  return found->second.second;
}

}  // namespace windlass::reference
