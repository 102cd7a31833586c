#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {
namespace {

// A dense matrix on the device.
struct Rows {
  Region region;
  int count = 0;
  int width = 0;

  bool operator==(const Rows&) const = default;
};

Rows input_of(const PreparePhase& link) { return {link.at[args::kPrepareFrom], link.record.rows, link.record.width}; }
Rows input_of(const RoutePhase& link) { return {link.at[args::kRouteLogits], link.record.rows, link.record.experts}; }

Rows output_of(const EpiloguePhase& epilogue, int rows) {
  const args::Epilogue& record = epilogue.record;
  if (record.section_count != 1 || record.rope != args::kNoRope || record.has_head_norm != 0) return {};
  return {epilogue.at[args::kFirstOutput], rows, record.sections[0].width};
}

Rows output_of(const Multiplication& link) {
  const args::Shares& shares = link.product.record.shares;
  return shares.first_row == 0 && shares.expert_tiles == 0 ? output_of(link.epilogue, shares.end_row) : Rows{};
}

// Each begins the norm if it can, and returns how many parts its squares come in, or else 0.
int begin_norm(EpiloguePhase& epilogue, int tile_width, const PreparePhase& norm, Region squares) {
  const args::Epilogue& out = epilogue.record;
  const auto parts = static_cast<int>(ceil_div(2 * out.pairs, tile_width));
  if (out.has_residual == 0 || out.half_precision != 0 || out.gated != 0 || out.ragged != 0) return 0;
  if (parts > args::kMostSquares || out.activation == args::kSigmoid) return 0;  // whose padding is not zero
  epilogue.record.norm.begins = 1;
  epilogue.at[args::kNextGain] = norm.at[args::kPrepareGain];
  epilogue.at[args::kNextOperand] = norm.at[args::kPrepareTo];
  epilogue.at[args::kSquares] = squares;
  return parts;
}

int begin_norm(Multiplication& first, const PreparePhase& norm, Region squares) {
  const bool can_begin = first.method != Method::unsplit && first.method != Method::one_row &&
                         output_of(first) == input_of(norm) &&
                         first.product.at[args::kProductOperand] != norm.at[args::kPrepareTo];
  return can_begin ? begin_norm(first.epilogue, first.tile_width, norm, squares) : 0;
}

int begin_norm(Summation& first, const PreparePhase& norm, Region squares) {
  const bool can_begin = output_of(first.epilogue, first.terms.record.rows) == input_of(norm);
  return can_begin ? begin_norm(first.epilogue, kTileRows, norm, squares) : 0;
}

int begin_norm(PreparePhase& first, const PreparePhase& norm, Region squares) {
  const Rows output{first.at[args::kPrepareTo], first.record.rows, first.record.width};
  if (first.record.has_residual == 0 || output != input_of(norm)) return 0;
  first.record.begins_norm = 1;
  first.at[args::kPrepareNextGain] = norm.at[args::kPrepareGain];
  first.at[args::kPrepareNextOperand] = norm.at[args::kPrepareTo];
  first.at[args::kPrepareSquares] = squares;
  return 1;
}

template <class Other>
int begin_norm(Other& /*first*/, const PreparePhase& /*norm*/, Region /*squares*/) {
  return 0;
}

// Whether `prepare` is only an RMS norm of f32 rows, whose divisor `second` could apply instead.
bool is_plain_prologue(const PreparePhase& prepare, const Multiplication& second) {
  const args::Prepare& norm = prepare.record;
  return norm.norm == args::kRmsNorm && norm.has_shift == 0 && norm.has_residual == 0 &&
         norm.from_type == code_of(DType::f32) && second.epilogue.record.has_residual == 0 &&
         second.product.at[args::kProductOperand] == prepare.at[args::kPrepareTo];
}

bool can_end_norm(const PreparePhase& prepare, const Multiplication& second) {
  const args::Prepare& norm = prepare.record;
  return is_plain_prologue(prepare, second) && norm.multiplier == 1 && norm.to_type == code_of(DType::bf16) &&
         second.method != Method::one_row && second.product.record.shares.end_row == norm.rows &&
         (second.method == Method::tiles || norm.rows <= args::kMostDeferredRows);
}

bool try_deferring(Link& first, const Link& middle, Link& last, Region squares) {
  const auto* norm = std::get_if<PreparePhase>(&middle);
  auto* second = std::get_if<Multiplication>(&last);
  if (norm == nullptr || second == nullptr || !can_end_norm(*norm, *second)) return false;
  const int parts = std::visit([&](auto& link) { return begin_norm(link, *norm, squares); }, first);
  if (parts == 0) return false;
  second->epilogue.at[args::kSquares] = squares;
  second->epilogue.record.norm = {.parts = parts, .width = norm->record.width, .epsilon = norm->record.epsilon};
  return true;
}

}  // namespace

bool writes_all_of(const Multiplication& multiplication, const PreparePhase& prepare) {
  return output_of(multiplication) == input_of(prepare);
}

bool takes_its_norm(const Multiplication& multiplication, const PreparePhase& prepare) {
  return multiplication.method == Method::one_row && is_plain_prologue(prepare, multiplication) &&
         prepare.record.width % 8 == 0;
}

void defer_norms(std::vector<Link>& links, Region squares) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (kept > 0 && i + 1 < links.size() && try_deferring(links[kept - 1], links[i], links[i + 1], squares)) continue;
    links[kept++] = links[i];
  }
  links.resize(kept);
}

bool can_keep_rows(const Link& link, const Link& next, int groups) {
  if (const auto* route = std::get_if<RoutePhase>(&link)) {
    return route->record.rows == 1 && std::holds_alternative<SortPhase>(next);  // both are the first work-group's
  }
  if (const auto* sort = std::get_if<SortPhase>(&link)) {
    return sort->record.is_lone != 0 && std::holds_alternative<Dispatch>(next);  // which then needs nothing of it
  }
  // With a residual or a factor, the next link's output may be planned over rows that other work-groups still read.
  const auto* product = std::get_if<Multiplication>(&link);
  if (product == nullptr || product->product.record.in_place != 0) return false;
  if (product->epilogue.record.has_residual != 0 || product->epilogue.record.factor_width != 0) return false;
  Multiplication first_section = *product;
  if (std::holds_alternative<RoutePhase>(next)) first_section.epilogue.record.section_count = 1;  // less a shared gate
  const Rows output = output_of(first_section);
  if (output.count > std::min(groups, product->product.record.shares.token_tile)) return false;
  if (const auto* route = std::get_if<RoutePhase>(&next)) return output == input_of(*route);
  const auto* norm = std::get_if<PreparePhase>(&next);
  return norm != nullptr && norm->record.has_residual != 0 && output == input_of(*norm);
}

}  // namespace windlass::gpu
