#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {
namespace {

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

bool writes_all_of(const Multiplication& multiplication, const PreparePhase& prepare) {
  const args::Shares& shares = multiplication.product.record.shares;
  const args::Epilogue& epilogue = multiplication.epilogue.record;
  return multiplication.epilogue.at[args::kFirstOutput] == prepare.at[args::kPrepareFrom] &&
         epilogue.section_count == 1 && epilogue.sections[0].width == prepare.record.width && shares.first_row == 0 &&
         shares.end_row == prepare.record.rows;
}

void defer_norms(std::vector<Link>& links, Region squares) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const auto* prepare = std::get_if<PreparePhase>(&links[i]);
    auto* first = kept > 0 ? std::get_if<Multiplication>(&links[kept - 1]) : nullptr;
    auto* second = i + 1 < links.size() ? std::get_if<Multiplication>(&links[i + 1]) : nullptr;
    if (prepare != nullptr && first != nullptr && second != nullptr && can_defer(*first, *prepare, *second)) {
      defer(*first, *prepare, *second, squares);
    } else {
      links[kept++] = links[i];
    }
  }
  links.resize(kept);
}

}  // namespace windlass::gpu
