// Runs links as launches of their own, where the persistent kernel does not take them.
#pragma once

#include "gpu/runtime/launches.h"
#include "gpu/steps/phases.h"

namespace windlass::gpu {

Kernel& prepare_kernel(Device& device, const PhaseFeatures& features, bool has_little_work = false);

class SeparateLaunches {
 public:
  SeparateLaunches(Device& device, const PhaseFeatures& features);

  // Launches the first of `links` and any that can join it, and returns how many that was.
  std::size_t launch(std::span<const Link> links, Launches& launches) const;

 private:
  void launch_product(const Multiplication& link, const PreparePhase& norm, Launches& launches) const;
  std::size_t multiply(const Multiplication& link, const PreparePhase* next, Launches& launches) const;

  Device& device_;
  Kernel& prepare_rows_;
  Kernel& finish_quads_;
  Kernel& finish_and_prepare_rows_;
  // Only for a program with experts.
  Kernel* route_rows_ = nullptr;
  Kernel* sort_all_choices_ = nullptr;
  Kernel* dispatch_rows_ = nullptr;
  Kernel* sum_experts_ = nullptr;
};

}  // namespace windlass::gpu
