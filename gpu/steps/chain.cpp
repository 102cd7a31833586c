#include "gpu/steps/chain.h"

#include <algorithm>

namespace windlass::gpu {
namespace {

bool writes_all_of(const Multiplication& multiplication, const PreparePhase& prepare) {
  const args::Shares& shares = multiplication.product.record.shares;
  const args::Epilogue& epilogue = multiplication.epilogue.record;
  return multiplication.epilogue.at[args::kFirstOutput] == prepare.at[args::kPrepareFrom] &&
         epilogue.section_count == 1 && epilogue.sections[0].width == prepare.record.width && shares.first_row == 0 &&
         shares.end_row == prepare.record.rows;
}

const Multiplication* as_persistent(const Link& link) {
  const auto* multiplication = std::get_if<Multiplication>(&link);
  return multiplication != nullptr && multiplication->method == Method::persistent ? multiplication : nullptr;
}

std::int64_t square_parts(const Multiplication& first) {
  return ceil_div(2 * first.epilogue.record.pairs, first.tile_width);
}

// DeferredNorm in kernels/arguments.h. Only the kernels of the wgmma tier have its two ends.
bool can_defer(const Multiplication& first, const PreparePhase& prepare, const Multiplication& second) {
  const args::Prepare& norm = prepare.record;
  const args::Epilogue& out = first.epilogue.record;
  const bool is_plain_norm = norm.norm == args::kRmsNorm && norm.has_shift == 0 && norm.scale == 1 &&
                             norm.from_type == code_of(DType::f32) && norm.to_type == code_of(DType::bf16);
  const bool can_begin = first.method != Method::split && out.has_residual != 0 && out.half_precision == 0 &&
                         out.gated == 0 && out.ragged == 0 && square_parts(first) <= args::kMostSquares &&
                         first.product.at[args::kProductOperand] != prepare.at[args::kPrepareTo];
  const bool can_end = second.method != Method::split && second.epilogue.record.has_residual == 0 &&
                       second.product.record.shares.end_row == norm.rows &&
                       (second.method == Method::tiles || norm.rows <= args::kMostDeferredRows);
  return is_plain_norm && can_begin && can_end && writes_all_of(first, prepare);
}

void defer(Multiplication& first, const PreparePhase& prepare, Multiplication& second, Region squares) {
  first.epilogue.record.norm.begins = 1;
  first.epilogue.at[args::kNextGain] = prepare.at[args::kPrepareGain];
  first.epilogue.at[args::kNextOperand] = prepare.at[args::kPrepareTo];
  first.epilogue.at[args::kSquares] = second.epilogue.at[args::kSquares] = squares;
  second.epilogue.record.norm = {
      .parts = static_cast<int>(square_parts(first)), .width = prepare.record.width, .epsilon = prepare.record.epsilon};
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
  defer_norms();
  for (std::span<const Link> rest = links_; !rest.empty();) {
    const std::size_t count = launch_persistent(rest, recorder, launches);
    rest = rest.subspan(count > 0 ? count : launch_separately(rest, launches));
  }
  links_.clear();
}

void Chain::defer_norms() {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < links_.size(); ++i) {
    const auto* prepare = std::get_if<PreparePhase>(&links_[i]);
    auto* first = kept > 0 ? std::get_if<Multiplication>(&links_[kept - 1]) : nullptr;
    auto* second = i + 1 < links_.size() ? std::get_if<Multiplication>(&links_[i + 1]) : nullptr;
    if (prepare != nullptr && first != nullptr && second != nullptr && can_defer(*first, *prepare, *second)) {
      defer(*first, *prepare, *second, squares_.region());
    } else {
      links_[kept++] = links_[i];
    }
  }
  links_.resize(kept);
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
