// A compiled program in a few lines.
#pragma once

#include <string>

#include "graph/compiler.h"

namespace windlass {

// What the layers run, with what was fused into each op; what runs once; and what the passes declined.
std::string summarise(const OptimisedGraph& program, const DeviceInfo& device);

}  // namespace windlass
