// Which values are held as tiles, so that the Linears reading them need no prologue.
#pragma once

#include <set>

#include "graph/graph.h"

namespace windlass::gpu {

// With each such value come its Reshapes.
std::set<Value> find_tiled_values(const Graph& graph);

// The width of the matrix that a tiled value is.
std::int64_t tiled_width(const Value& value);

}  // namespace windlass::gpu
