#include "gpu/steps/chain.h"

#include <algorithm>

#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {
namespace {

const Multiplication* as_persistent(const Link& link) {
  const auto* multiplication = std::get_if<Multiplication>(&link);
  return multiplication != nullptr && multiplication->method == Method::persistent ? multiplication : nullptr;
}

}  // namespace

Kernel& phase_kernel(Device& device, const char* name, bool may_be_ragged, bool has_little_work) {
  constexpr int kSmallGroup = 32;
  KernelSpec spec{.file = "linear_phases.cl", .name = name};
  if (!device.traits().is_gpu) {
    spec.defines = {{"BATCH", 2}, {"PARTIALS_IN_FLIGHT", 2}};  // a CPU's compiler is slow: one small build serves all
    return device.kernel(spec);
  }
  spec.defines["MAY_BE_RAGGED"] = may_be_ragged;
  if (has_little_work) spec.group_size = kSmallGroup;
  return device.kernel(spec);
}

Chain::Chain(Device& device, bool can_persist) : device_(device) {
  if (can_persist) persistent_.emplace(device);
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
  if (partials_bytes_ == 0) return;
  if (persistent_) persistent_->name_kernels(may_be_ragged_);
  prepare_rows_ = &phase_kernel(device_, "prepare_rows", may_be_ragged_);
  finish_quads_ = &phase_kernel(device_, "finish_quads", may_be_ragged_, true);
  finish_and_prepare_rows_ = &phase_kernel(device_, "finish_and_prepare_rows", may_be_ragged_);
  operand_ = device_.allocate(operand_bytes_, "the operands of " + program);
  squares_ = device_.allocate(operand_rows_ * args::kMostSquares * sizeof(float), "the norms of " + program);
  partials_ = device_.allocate(partials_bytes_, "the partial sums of " + program);
}

void Chain::add(const Link& link) {
  const auto* multiplication = std::get_if<Multiplication>(&link);
  if (multiplication != nullptr && multiplication->epilogue.record.ragged != 0 && !may_be_ragged_) {
    throw GraphError("a Linear's heads differ from those of the KV cache");
  }
  links_.push_back(link);
}

bool Chain::takes_attention(const Kernel& kernel) const {
  return !links_.empty() && as_persistent(links_.back()) != nullptr && persistent_->attends_as(kernel);
}

void Chain::flush(Recorder& recorder, Launches& launches) {
  defer_norms(links_, squares_.region());
  for (std::span<const Link> rest = links_; !rest.empty();) {
    const std::size_t count = launch_persistent(rest, recorder, launches);
    rest = rest.subspan(count > 0 ? count : launch_separately(rest, launches));
  }
  links_.clear();
}

std::size_t Chain::launch_persistent(std::span<const Link> links, Recorder& recorder, Launches& launches) {
  std::optional<PersistentForm> form;
  const auto joins = [&](const Link& link) {
    if (!std::holds_alternative<Multiplication>(link)) return true;
    const Multiplication* multiplication = as_persistent(link);
    if (multiplication != nullptr && !form) form = multiplication->form;
    return multiplication != nullptr && multiplication->form == form;
  };
  std::size_t count = 0;
  while (count < links.size() && joins(links[count])) ++count;
  if (!form) return 0;
  persistent_->launch(recorder, launches, *form, links.first(count));
  return count;
}

std::size_t Chain::launch_separately(std::span<const Link> links, Launches& launches) {
  if (const auto* prepare = std::get_if<PreparePhase>(&links.front())) {
    launches.add(*prepare_rows_, {prepare->record.rows}, prepare->record, prepare->at);
    return 1;
  }
  const auto& multiplication = std::get<Multiplication>(links.front());
  const ProductPhase& product = multiplication.product;
  const EpiloguePhase& epilogue = multiplication.epilogue;
  const args::Shares& shares = product.record.shares;
  const Grid grid{multiplication.groups};
  if (multiplication.method == Method::tiles) {
    launches.add(*multiplication.kernel, grid, product.record, product.at, epilogue.record, epilogue.at);
  } else {
    launches.add(*multiplication.kernel, grid, product.record, product.at);
  }
  if (device_.is_profiling()) launches.describe({"product " + product_name(epilogue.record, shares.depth)});
  if (multiplication.method == Method::tiles) return 1;

  const std::int64_t rows = shares.end_row - shares.first_row;
  const auto* next = links.size() > 1 ? std::get_if<PreparePhase>(&links[1]) : nullptr;
  // A work-group for each row is worth it only with rows for every unit.
  if (next != nullptr && rows >= device_.traits().units && writes_all_of(multiplication, *next)) {
    launches.add(*finish_and_prepare_rows_, {rows}, product.record, product.at, epilogue.record, epilogue.at,
                 next->record, next->at);
    return 2;
  }
  const Grid quads{ceil_div(rows * epilogue.record.pairs / 4, group_size(*finish_quads_))};
  launches.add(*finish_quads_, quads, product.record, product.at, epilogue.record, epilogue.at);
  return 1;
}

}  // namespace windlass::gpu
