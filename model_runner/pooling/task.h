// Whether a checkpoint generates or pools, and how it pools.
#pragma once

#include <filesystem>

#include "model_runner/models/families.h"
#include "model_runner/pooling/pooling.h"

namespace windlass {

// Null for a model that generates. Throws CheckpointError if the options ask for what the model cannot do.
std::shared_ptr<const Pooling> read_pooling(const std::filesystem::path& folder, const Config& config,
                                            const ModelOptions& options, const Architecture& architecture,
                                            const Module& root);

Graph build_pooling_graph(const Architecture& architecture, const Pooling& pooling, const Module& root);

}  // namespace windlass
