// A graph as a list of steps over planned memory. Runs are finished when `enqueue` returns.
#pragma once

#include <memory>

#include "graph/backend.h"

namespace windlass::cpu {

class Device;

std::unique_ptr<Program> compile_program(Device& device, const Graph& graph, const Extents& bounds);

}  // namespace windlass::cpu
