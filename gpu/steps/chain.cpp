#include "gpu/steps/chain.h"

#include <algorithm>

#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {

Chain::Chain(Device& device, bool can_persist) : device_(device) {
  if (can_persist) persistent_.emplace(device);
}

PhaseFeatures& Chain::plan_links(Planner& planner, std::int64_t links) {
  if (persistent_) planner.reserve_upload(PersistentKernel::upload_bytes(links));
  return features_ ? *features_ : features_.emplace();
}

void Chain::plan_attention(Planner& planner, const Kernel& kernel) {
  if (!persistent_) return;
  persistent_->plan_attention(kernel);
  planner.reserve_upload(PersistentKernel::upload_bytes(1));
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
  links_.push_back(link);
}

bool Chain::takes_attention(const Kernel& kernel) const {
  const auto* last = links_.empty() ? nullptr : std::get_if<Multiplication>(&links_.back());
  return last != nullptr && last->method == Method::persistent && persistent_->attends_as(kernel);
}

void Chain::flush(Recorder& recorder, Launches& launches) {
  defer_norms(links_, squares_.region());
  for (std::span<const Link> rest = links_; !rest.empty();) {
    const std::size_t count = persistent_ ? persistent_->launch(recorder, launches, rest) : 0;
    rest = rest.subspan(count > 0 ? count : separate_->launch(rest, launches));
  }
  links_.clear();
}

}  // namespace windlass::gpu
