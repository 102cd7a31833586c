// How the steps of a model that pools differ from those of one that generates.
#pragma once

#include "scheduler/engine.h"
#include "scheduler/scheduler.h"

namespace windlass {

void size_pooling_steps(SchedulerOptions& sizes, const Pooling& pooling, const DeviceInfo& device,
                        const EngineOptions& options);

}  // namespace windlass
