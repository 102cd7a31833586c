// Finds how many experts some steps reach. Routing never returns to the host in a real step, so this runs the steps
// again, through a program that does return it.
#pragma once

#include "model_runner/runner.h"

namespace windlass {

// For each layer with experts, the mean over `plans` of the distinct experts chosen. The plans must give their tokens
// and no media, and they write the KV cache as they would in a Runner with these options, whose weights are shared.
std::vector<double> count_experts_reached(const Model& model, Backend& backend, const RunnerOptions& options,
                                          std::span<const Plan> plans);

}  // namespace windlass
