// How a Rope node's tables broadcast over its input, whatever the rank.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace windlass {

// x is [outer, shared, inner, head size], and the tables are [outer, 1, inner, table width].
struct RopeLayout {
  std::int64_t outer = 1;
  std::int64_t shared = 1;
  std::int64_t inner = 1;
};

// Empty if the tables broadcast over axes that are not adjacent, which does not depend on `extents`.
std::optional<RopeLayout> rope_layout(const Node& node, const Extents& extents = {});

}  // namespace windlass
