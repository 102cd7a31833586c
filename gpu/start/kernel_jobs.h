// What helper processes do at a first start: build a program, or run a check, and leave the result in the disk cache.
#pragma once

#include <variant>

#include "gpu/runtime/device.h"
#include "graph/conformance/spot_checks.h"

namespace windlass::gpu {

struct KernelJob {
  // The same in all of a helper's jobs.
  struct Setting {
    int device = 0;
    Tier tier = Tier::portable;
    BatchPolicy policy{};
  };

  Setting setting;
  std::variant<KernelSpec, SpotCheck> work;
};

// Both ends are the same executable, so plain data travels as it lies.
std::string encode(const KernelJob& job);
KernelJob decode_job(const std::string& message);

}  // namespace windlass::gpu
