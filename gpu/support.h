// Which nodes the OpenCL back end runs.
#pragma once

#include "graph/repertoire.h"

namespace windlass::gpu {

const Repertoire& repertoire();

// Whether the node is in the repertoire, and its sizes and layout suit the kernels.
bool supports(const Node& node);

// Throws GraphError, with the reason, if some result would depend on the batch whatever the policy.
void require_invariance(const Graph& graph);

}  // namespace windlass::gpu
