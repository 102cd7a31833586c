// A graph compiled for an OpenCL device.
#pragma once

#include "gpu/resources.h"

namespace windlass::gpu {

enum class Building : std::uint8_t {
  ahead,    // every kernel that some run could need is built while compiling
  on_need,  // each is built at its first launch
};

// Throws BuildError if the driver refuses a kernel that is built ahead.
std::unique_ptr<Program> compile_program(Resources& resources, const Graph& graph, const Extents& bounds,
                                         Building building);

// The same, but a refusal moves the device down a tier, while there is one.
std::unique_ptr<Program> compile_with_fallback(Resources& resources, const Graph& graph, const Extents& bounds,
                                               Building building, const std::function<void(const std::string&)>& warn);

}  // namespace windlass::gpu
