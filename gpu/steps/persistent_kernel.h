// The host's side of kernels/persistent.cl: its builds for one program, and the list of links that a launch reads.
#pragma once

#include "gpu/steps/phases.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

class PersistentKernel {
 public:
  // Whether every unit takes one of its work-groups at once. Its barriers rely on that. Throws BuildError.
  static bool is_resident_on(Device& device);
  // The most that this many links add to a run's upload.
  static std::size_t upload_bytes(std::int64_t links);

  explicit PersistentKernel(Device& device) : device_(device) {}

  // While compiling, in the graph's order. Of attention kernels it holds the first, and all that one build serves too.
  void plan_product(PersistentForm form) { kernels_.try_emplace(form); }
  void plan_attention(const Kernel& kernel);
  void plan_recurrence();
  void plan_loop();
  void name_kernels(const PhaseFeatures& features);

  bool has_mixer() const { return loops_ != Loops::no_mixer_yet; }
  bool attends_as(const Kernel& kernel) const { return attention_.contains(&kernel); }
  bool can_run(const Link& link) const;
  // Launches as many of the first links as one build can run, and returns how many that was.
  std::size_t launch(Recorder& recorder, Launches& launches, std::span<const Link> links);

 private:
  void launch_all(Recorder& recorder, Launches& launches, PersistentForm form, std::span<const Link> links);

  void plan_mixer();
  std::map<std::string, std::int64_t> attention_defines() const;

  Device& device_;
  std::set<const Kernel*> attention_;
  bool has_recurrence_ = false;
  // Only loops between two layers' mixers are worth their code.
  enum class Loops : std::uint8_t { no_mixer_yet, none, after_a_mixer, between_mixers } loops_ = Loops::no_mixer_yet;
  std::map<PersistentForm, Kernel*> kernels_;
};

}  // namespace windlass::gpu
