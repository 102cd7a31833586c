// Measures what the device can do, for benchmarks to compare against.
#pragma once

#include "gpu/program/resources.h"

namespace windlass::gpu {

// Bandwidth is that of a kernel that only reads. The arithmetic rate is that of one large product in the current tier.
DeviceLimits measure_limits(Resources& resources);

}  // namespace windlass::gpu
