// Which values are held as tiles, so that the Linears reading them need no prologue.
#pragma once

#include <set>

#include "graph/graph.h"

namespace windlass::gpu {

// With each such value come its Reshapes.
std::set<Value> find_tiled_values(const Graph& graph);

// The size of the matrix that a tiled value is. An ExpertLinear's has sorted rows (Sort in kernels/arguments.h).
std::int64_t tiled_rows(const Value& value, const Extents& extents);
std::int64_t tiled_width(const Value& value);

}  // namespace windlass::gpu
