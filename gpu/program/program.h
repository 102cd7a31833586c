// A graph compiled for an OpenCL device.
#pragma once

#include "gpu/program/resources.h"

namespace windlass::gpu {

// `ready_kernels` is called once the program has named its kernels, while the weights are uploaded. Any that it does
// not build are built at their first launch.
std::unique_ptr<Program> compile_program(Resources& resources, const Graph& graph, const Extents& bounds,
                                         const std::function<void()>& ready_kernels);

// Calls `compile`. While that throws BuildError or CheckFailed, the device moves down a tier, if there is one.
std::unique_ptr<Program> compile_with_fallback(Device& device, const std::function<std::unique_ptr<Program>()>& compile,
                                               const std::function<void(const std::string&)>& warn);

}  // namespace windlass::gpu
