// The phases of consecutive Linears, held back until another launch needs its turn. Seeing them together lets one
// Linear's epilogue prepare the next one's operand, and lets the persistent kernel run them all in one launch.
#pragma once

#include "gpu/steps/persistent_kernel.h"

namespace windlass::gpu {

// A kernel of linear_phases.cl. Little work is spread over more units by smaller work-groups.
Kernel& phase_kernel(Device& device, const char* name, bool may_be_ragged, bool has_little_work = false);

class Chain {
 public:
  Chain(Device& device, bool can_persist);

  // While compiling: each is one buffer for all the program's Linears.
  void reserve_operand(std::int64_t rows, std::int64_t width, DType type);
  void reserve_partials(std::size_t bytes) { partials_bytes_ = std::max(partials_bytes_, bytes); }
  // For rows or heads whose width may not be a multiple of 4, which take kernels with more code.
  void plan_ragged() { may_be_ragged_ = true; }
  // Absent if the device cannot run it.
  std::optional<PersistentKernel>& persistent() { return persistent_; }
  void plan_attention(Planner& planner, const Kernel& kernel);
  // Ends compiling.
  void allocate(const std::string& program);

  Region operand() const { return operand_.region(); }
  Region partials() const { return partials_.region(); }

  void add(const Link& link);
  // Whether the work of this attention kernel can join the phases held.
  bool takes_attention(const Kernel& kernel) const;
  // Turns the phases held into launches.
  void flush(Recorder& recorder, Launches& launches);
  void clear() { links_.clear(); }

 private:
  // Each launches the first of `links` and any that can join it, and returns how many that was.
  std::size_t launch_persistent(std::span<const Link> links, Recorder& recorder, Launches& launches);
  std::size_t launch_separately(std::span<const Link> links, Launches& launches);

  Device& device_;
  bool may_be_ragged_ = false;
  Kernel* prepare_rows_ = nullptr;
  Kernel* finish_quads_ = nullptr;
  Kernel* finish_and_prepare_rows_ = nullptr;
  std::optional<PersistentKernel> persistent_;
  std::size_t operand_bytes_ = 0;
  std::size_t partials_bytes_ = 0;
  std::int64_t operand_rows_ = 0;
  Buffer operand_;
  Buffer squares_;
  Buffer partials_;
  std::vector<Link> links_;
};

}  // namespace windlass::gpu
