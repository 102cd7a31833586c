// A graph compiled for an OpenCL device.
#pragma once

#include "gpu/resources.h"

namespace windlass::gpu {

// Throws BuildError if the driver refuses one of the kernels.
std::unique_ptr<Program> compile_program(Resources& resources, const Graph& graph, const Extents& bounds);

}  // namespace windlass::gpu
