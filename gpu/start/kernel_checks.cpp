#include "gpu/start/kernel_checks.h"

#include "gpu/runtime/kernel_source.h"

namespace windlass::gpu {
namespace {

std::string kernels_digest() {
  std::string text;
  for (const auto& [name, source] : kernel_files()) text += source;
  return std::to_string(std::hash<std::string>{}(text));
}

}  // namespace

KernelChecks::KernelChecks(const Device& device)
    : device_name_(device.traits().name),
      identity_(device_name_ + " " + device.traits().driver_version + " " + std::string(tier_name(device.tier())) +
                (device.policy().is_invariant ? " invariant " : " ") + kernels_digest() + " ") {}

// An entry holds the failure, or nothing.
std::vector<SpotCheck> KernelChecks::pending(std::span<const SpotCheck> checks) const {
  std::vector<SpotCheck> unknown;
  for (const SpotCheck& check : checks) {
    const std::optional<std::string> failure = results_.load(identity_ + check.name());
    if (!failure) unknown.push_back(check);
    if (failure && !failure->empty()) fail(check, *failure);
  }
  return unknown;
}

void KernelChecks::run(Backend& backend, const SpotCheck& check) const {
  const CheckResult result = run_spot_check(backend, check);
  // Any other failure, such as a lack of memory, may pass.
  if (!result.failed() || result.is_wrong()) results_.store(identity_ + check.name(), result.failure);
  if (result.failed()) fail(check, result.failure);
}

void KernelChecks::fail(const SpotCheck& check, const std::string& failure) const {
  throw CheckFailed(device_name_ + " fails the check " + check.name() + " against the reference: " + failure);
}

}  // namespace windlass::gpu
