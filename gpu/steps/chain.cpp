#include "gpu/steps/chain.h"

#include "gpu/weight_packing.h"

namespace windlass::gpu {
namespace {

Kernel& phase_kernel(Device& device, const char* name) {
  return device.kernel({.file = "linear_phases.cl", .name = name});
}

bool writes_all_of(const Multiplication& multiplication, const PreparePhase& prepare) {
  const args::Shares& shares = multiplication.product.record.shares;
  const args::Epilogue& epilogue = multiplication.epilogue.record;
  return multiplication.epilogue.at[args::kFirstOutput] == prepare.at[args::kPrepareFrom] &&
         epilogue.section_count == 1 && epilogue.sections[0].width == prepare.record.width && shares.first_row == 0 &&
         shares.end_row == prepare.record.rows;
}

}  // namespace

std::string product_name(const args::Epilogue& epilogue, int depth) {
  return "product " + std::to_string(2 * epilogue.pairs) + " x " + std::to_string(depth * kTileColumns);
}

Chain::Chain(Device& device)
    : device_(device),
      prepare_rows_(phase_kernel(device, "prepare_rows")),
      finish_quads_(phase_kernel(device, "finish_quads")),
      finish_and_prepare_rows_(phase_kernel(device, "finish_and_prepare_rows")) {}

void Chain::allocate(const std::string& program) {
  if (operand_bytes_ > 0) operand_ = device_.allocate(operand_bytes_, "the operands of " + program);
  if (partials_bytes_ > 0) partials_ = device_.allocate(partials_bytes_, "the partial sums of " + program);
}

void Chain::add(const PreparePhase& prepare) {
  const bool joins = !links_.empty() && links_.back().multiplication && !links_.back().prepare &&
                     writes_all_of(*links_.back().multiplication, prepare);
  (joins ? links_.back() : links_.emplace_back()).prepare = prepare;
}

void Chain::add(const Multiplication& multiplication) { links_.push_back({.multiplication = multiplication}); }

void Chain::flush(Launches& launches) {
  for (const Link& link : links_) launch_separately(link, launches);
  links_.clear();
}

void Chain::launch_separately(const Link& link, Launches& launches) {
  if (!link.multiplication) {
    launches.add(prepare_rows_, {link.prepare->record.rows}, link.prepare->record, link.prepare->at);
    return;
  }
  const auto& [kernel, product, epilogue] = *link.multiplication;
  const args::Shares& shares = product.record.shares;
  launches.add(*kernel, {ceil_div(shares.units, shares.share)}, product.record, product.at);
  if (device_.is_profiling()) launches.describe({product_name(epilogue.record, shares.depth)});

  const std::int64_t rows = shares.end_row - shares.first_row;
  if (link.prepare) {
    launches.add(finish_and_prepare_rows_, {rows}, product.record, product.at, epilogue.record, epilogue.at,
                 link.prepare->record, link.prepare->at);
  } else {
    const Grid grid{ceil_div(rows * epilogue.record.pairs / 4, group_size(finish_quads_))};
    launches.add(finish_quads_, grid, product.record, product.at, epilogue.record, epilogue.at);
  }
}

}  // namespace windlass::gpu
