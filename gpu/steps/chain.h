// The phases of consecutive Linears and experts, held back until another launch needs its turn. Seeing them together
// lets one link's epilogue prepare the next one's operand, and lets the persistent kernel run them all in one launch.
#pragma once

#include "gpu/steps/expert_table.h"
#include "gpu/steps/persistent_kernel.h"
#include "gpu/steps/separate_launches.h"

namespace windlass::gpu {

class Chain {
 public:
  Chain(Device& device, bool can_persist);

  // While compiling. A step that will add links says how many, and what they need.
  PhaseFeatures& plan_links(Planner& planner, std::int64_t links);
  // Each is one buffer for all the program's Linears.
  void reserve_operand(std::int64_t rows, std::int64_t width, DType type);
  void reserve_partials(std::size_t bytes) { partials_bytes_ = std::max(partials_bytes_, bytes); }
  // Absent if the device cannot run it.
  std::optional<PersistentKernel>& persistent() { return persistent_; }
  // These are for work that is a link only where the persistent kernel is running anyway.
  void plan_passengers(Planner& planner, std::int64_t links);
  void plan_attention(Planner& planner, const Kernel& kernel);
  void plan_recurrence(Planner& planner);
  void plan_loops(Planner& planner, std::int64_t links);
  // Whether the steps planned so far have reached a decoder's layers. Before those, launches are few and rows many.
  bool follows_a_mixer() const { return persistent_ && persistent_->has_mixer(); }
  // Ends compiling.
  void allocate(const std::string& program);

  Region operand() const { return operand_.region(); }
  Region partials() const { return partials_.region(); }
  ExpertTable& expert_table() { return expert_table_; }

  void add(const Link& link);
  // Whether the phases held end in a launch of the persistent kernel.
  bool is_persisting() const { return is_persisting_; }
  // Adds the link only if it would join that launch.
  bool try_adding(const Link& link);
  // Whether the work of this attention kernel can.
  bool takes_attention(const Kernel& kernel) const;
  // Turns the phases held into launches.
  void flush(Recorder& recorder, Launches& launches);
  void clear();

 private:
  Device& device_;
  std::optional<PhaseFeatures> features_;  // absent if the program has no links
  std::optional<SeparateLaunches> separate_;
  std::optional<PersistentKernel> persistent_;
  std::size_t operand_bytes_ = 0;
  std::size_t partials_bytes_ = 0;
  std::int64_t operand_rows_ = 0;
  Buffer operand_;
  Buffer squares_;
  Buffer partials_;
  ExpertTable expert_table_;
  std::vector<Link> links_;
  bool is_persisting_ = false;
};

}  // namespace windlass::gpu
