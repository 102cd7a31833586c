// Fits the engine to its device: the sizes of a step, and how memory is divided.
#pragma once

#include <cstddef>
#include <string>

#include "model_runner/model_size.h"
#include "scheduler/engine.h"
#include "scheduler/scheduler.h"

namespace windlass {

// Such as "1.5 GiB".
std::string format_bytes(std::size_t bytes);

// All but what depends on the compiled programs. Throws, with the sizes, if the weights alone do not fit.
SchedulerOptions size_steps(const ModelInfo& model, const ModelSize& size, const Backend& backend,
                            const EngineOptions& options);

// Once the programs are compiled: sets the blocks, and shrinks the context to what they hold. Throws, with the sizes,
// if the options ask for more than fits.
void size_pool(SchedulerOptions& sizes, const ModelInfo& model, const ModelSize& size, const Backend& backend,
               const EngineOptions& options);

EngineLimits limits_of(const SchedulerOptions& sizes);

}  // namespace windlass
