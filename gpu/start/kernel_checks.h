// Spot checks of a device's kernels against the reference back end, with their results kept beside the kernels.
#pragma once

#include "gpu/runtime/device.h"
#include "gpu/runtime/program_cache.h"
#include "graph/conformance/spot_checks.h"

namespace windlass::gpu {

class CheckFailed : public DeviceUnfit {
 public:
  using DeviceUnfit::DeviceUnfit;
};

class KernelChecks {
 public:
  // For the tier that the device has now.
  explicit KernelChecks(const Device& device);

  // Those of `checks` that have not run yet. Throws CheckFailed if another has failed.
  std::vector<SpotCheck> pending(std::span<const SpotCheck> checks) const;
  // Runs one on `backend`, which must be of the same device and tier. Throws CheckFailed.
  void run(Backend& backend, const SpotCheck& check) const;

 private:
  [[noreturn]] void fail(const SpotCheck& check, const std::string& failure) const;

  std::string device_name_;
  std::string identity_;  // all that a result depends on but the check
  ProgramCache results_{ProgramCache::usual_folder()};
};

}  // namespace windlass::gpu
