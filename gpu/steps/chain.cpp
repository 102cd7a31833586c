#include "gpu/steps/chain.h"

#include <algorithm>

#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {

Chain::Chain(Device& device, bool can_persist) : device_(device) {
  if (can_persist) persistent_.emplace(device);
}

PhaseFeatures& Chain::plan_links(Planner& planner, std::int64_t links) {
  plan_passengers(planner, links);
  return features_ ? *features_ : features_.emplace();
}

void Chain::plan_passengers(Planner& planner, std::int64_t links) {
  if (persistent_) planner.reserve_upload(PersistentKernel::upload_bytes(links));
}

void Chain::plan_attention(Planner& planner, const Kernel& kernel) {
  plan_passengers(planner, 2);
  if (persistent_) persistent_->plan_attention(kernel);
}

void Chain::plan_recurrence(Planner& planner) {
  plan_passengers(planner, 2);
  if (persistent_) persistent_->plan_recurrence();
}

void Chain::plan_loops(Planner& planner, std::int64_t links) {
  plan_passengers(planner, links);
  if (persistent_) persistent_->plan_loop();
}

void Chain::reserve_operand(std::int64_t rows, std::int64_t width, DType type) {
  operand_rows_ = std::max(operand_rows_, rows);
  operand_bytes_ = std::max(operand_bytes_, tiled_bytes(rows, width, type));
}

void Chain::allocate(const std::string& program) {
  if (!features_) return;
  if (persistent_) persistent_->name_kernels(*features_);
  separate_.emplace(device_, *features_);
  if (features_->experts) expert_table_.allocate(device_, program);
  operand_ = device_.allocate(operand_bytes_, "the operands of " + program);
  squares_ = device_.allocate(operand_rows_ * args::kMostSquares * sizeof(float), "the norms of " + program);
  partials_ = device_.allocate(partials_bytes_, "the partial sums of " + program);
}

void Chain::add(const Link& link) {
  const auto* multiplication = std::get_if<Multiplication>(&link);
  if (multiplication != nullptr && multiplication->epilogue.record.ragged != 0 && !features_->ragged) {
    throw GraphError("a Linear's heads differ from those of the KV cache");
  }
  if (multiplication != nullptr && device_.tier() != Tier::portable && !features_->fp8_cache &&
      std::ranges::count(multiplication->epilogue.record.sections, args::kCachedFp8, &args::Section::type) > 0) {
    throw GraphError("a KV cache of fp8 must be allocated before its programs are compiled");
  }
  links_.push_back(link);
  is_persisting_ = (is_persisting_ || multiplication != nullptr) && persistent_ && persistent_->can_run(link);
}

bool Chain::try_adding(const Link& link) {
  if (!is_persisting_ || !persistent_->can_run(link)) return false;
  add(link);
  return true;
}

bool Chain::takes_attention(const Kernel& kernel) const { return is_persisting_ && persistent_->attends_as(kernel); }

void Chain::flush(Recorder& recorder, Launches& launches) {
  if (device_.tier() != Tier::portable && device_.policy().defers_norms()) defer_norms(links_, squares_.region());
  for (std::span<const Link> rest = links_; !rest.empty();) {
    const std::size_t count = persistent_ ? persistent_->launch(recorder, launches, rest) : 0;
    rest = rest.subspan(count > 0 ? count : separate_->launch(rest, launches));
  }
  clear();
}

void Chain::clear() {
  links_.clear();
  is_persisting_ = false;
}

}  // namespace windlass::gpu
