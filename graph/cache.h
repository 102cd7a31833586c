// The cache's memory. It is a few lanes, each cut into the same number of blocks, so a block id names one piece of
// every lane. Layers of any shape keep their pages in blocks, and so draw on one budget.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "graph/dtype.h"

namespace windlass {

// What one page of one layer holds: the keys and values of consecutive tokens, or else part of a recurrent state.
struct PageShape {
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;
  std::int64_t state_floats = 0;

  // With no padding.
  std::size_t bytes(int page_size) const;
  bool operator==(const PageShape&) const = default;
};

// Page p of a layer begins `place + p` of its pages into its lane.
struct CacheLayer {
  PageShape page{};
  int lane = 0;
  int pages_per_block = 0;  // 0 for a layer that keeps nothing
  int place = 0;
  int first_state_page = 0;  // where a recurrent layer's pages begin in the list of a whole state's
};

// Layers that are all alike.
struct CacheShape {
  int layers = 0;
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;

  std::size_t bytes_per_token() const { return std::size_t{2} * layers * kv_heads * head_size * size_of(type); }
};

struct CacheLayout {
  CacheLayout() = default;
  // A lane for each layer, in which a block is a page.
  CacheLayout(const CacheShape& shape);

  int lanes = 0;
  std::vector<CacheLayer> layers;

  // Throws GraphError unless this layer keeps something.
  const CacheLayer& layer(int index) const;
  // One lane's part of a block, given a back end's size of a page. Throws GraphError unless all layers agree.
  std::size_t lane_block_bytes(const std::function<std::size_t(const PageShape&)>& page_bytes) const;
};

}  // namespace windlass
