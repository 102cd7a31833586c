// Which nodes the OpenCL back end runs.
#pragma once

#include "graph/repertoire.h"

namespace windlass::gpu {

const Repertoire& repertoire();

// Whether the node is in the repertoire, and its sizes and layout suit the kernels.
bool supports(const Node& node);

}  // namespace windlass::gpu
