// Which nodes the OpenCL back end runs.
#pragma once

#include "graph/repertoire.h"

namespace windlass::gpu {

const Repertoire& repertoire();

// The kernels read q4 and q8. Other codes become q8, or floats where f32 was asked for and q8 would round them.
Encoding holds_as(const Encoding& encoding);
// Whether the node is in the repertoire, and its sizes and layout suit the kernels.
bool supports(const Node& node);

// Throws GraphError, with the reason, if some result would depend on the batch whatever the policy.
void require_invariance(const Graph& graph);

}  // namespace windlass::gpu
