#include "gpu/steps/split_product.h"

#include <algorithm>

namespace windlass::gpu {

namespace {

// A smaller share costs more in partial sums than it gains in balance.
constexpr int kLeastShare = 4;

// With tiles to spare, whole ones run in order, so that neighbours find their operands in the cache. A kernel that then
// finishes them too gains more by it, and at few rows needs only enough work-groups to keep memory busy.
bool takes_whole_tiles(const ProductVariant& variant, int token_blocks, int tiles, int groups) {
  if (!variant.has_epilogue) return variant.spec && token_blocks > 1 && tiles >= 2 * groups;
  if (token_blocks > 1) return 4 * tiles >= 3 * groups;
  return tiles <= groups ? 2 * tiles >= groups : tiles >= 2 * groups;
}

Kernel* one_row_kernel(Planner& planner, const ProductShape& shape) {
  Device& device = planner.device();
  const Tier tier = std::min(tier_for(device, shape), Tier::mma);
  const bool persists = tier != Tier::portable && planner.chain().persistent();
  if (persists || shape.coding || !device.traits().is_gpu || !device.policy().reorders_for_few_rows()) return nullptr;
  return &device.kernel({.file = "product_one_row.cl",
                         .name = "multiply_one_row",
                         .defines = {{"WEIGHT_TYPE", code_of(shape.weights)},
                                     {"OPERAND_TYPE", code_of(shape.operand)},
                                     {"QUADS", 1},
                                     {"RARE_FEATURES", planner.chain().plan_links(planner, 0).has_rare()}},
                         .group_size = 64 + 16,
                         .tier = tier});
}

}  // namespace

args::Shares share_out(const ProductShape& shape, const ProductVariant& variant, int groups, std::int64_t first_row,
                       std::int64_t end_row) {
  const auto token_blocks = static_cast<int>(ceil_div(end_row - first_row, variant.token_tile));
  const int tiles = static_cast<int>(shape.weight_rows / kTileRows) * token_blocks;
  const int iterations = tiles * shape.depth;
  const bool whole_tiles = takes_whole_tiles(variant, token_blocks, tiles, groups);
  return {.first_row = static_cast<int>(first_row),
          .end_row = static_cast<int>(end_row),
          .token_tile = variant.token_tile,
          .token_blocks = token_blocks,
          .depth = shape.depth,
          .iterations = iterations,
          .share = whole_tiles ? shape.depth : std::max(kLeastShare, static_cast<int>(ceil_div(iterations, groups)))};
}

int fixed_share(const Device& device, const ProductShape& shape) {
  if (device.policy().evens_out_sums()) return 0;
  const int groups = device.traits().units * (tier_for(device, shape) == Tier::portable ? 4 : 1);
  for (int share = kLeastShare; share < shape.depth; ++share) {
    if (shape.depth % share == 0 && shape.weight_rows / kTileRows * (shape.depth / share) <= groups) return share;
  }
  return shape.depth;
}

SplitProduct::SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows)
    : shape_(shape),
      units_(planner.device().traits().units),
      fixed_share_(fixed_share(planner.device(), shape)),
      rows_at_once_(rows_in_a_pass(shape)),
      one_row_(one_row_kernel(planner, shape)),
      variants_(plan_variants(planner, shape, std::min(most_rows, rows_at_once_))) {
  // A work-group of the persistent kernel has only one share, so with fixed shares it has only one block of rows.
  const int parts = fixed_share_ > 0 ? shape.depth / fixed_share_ : 0;
  if (parts > 1)
    rows_at_once_ = variants_.back().spec ? round_up(ceil_div(rows_at_once_, parts), kTileRows) : kTileRows;
  planner.chain().plan_links(planner, 1 + ceil_div(most_rows, rows_at_once_));
  most_rows = std::min(most_rows, rows_at_once_);
  for (const ProductVariant& variant : variants_) {
    const std::int64_t most_tiles = shape.weight_rows / kTileRows * ceil_div(most_rows, variant.token_tile);
    const std::int64_t groups = parts > 1 ? most_tiles * parts : std::int64_t{units_} * variant.groups_per_unit;
    planner.chain().reserve_partials((most_tiles + groups) * variant.token_tile * kTileRows * sizeof(float));
  }
}

args::Shares SplitProduct::shares_for(const ProductVariant& variant, std::int64_t first_row,
                                      std::int64_t end_row) const {
  args::Shares shares = share_out(shape_, variant, units_ * variant.groups_per_unit, first_row, end_row);
  if (fixed_share_ == 0) return shares;
  const bool takes_several = !variant.spec && fixed_share_ == shape_.depth;
  shares.share =
      fixed_share_ * (takes_several ? static_cast<int>(ceil_div(shares.iterations / shape_.depth, units_)) : 1);
  return shares;
}

void SplitProduct::record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue,
                          std::int64_t rows) const {
  const ProductVariant& variant = variant_for(variants_, rows);
  const auto add_whole = [&](Method method, Kernel* kernel, const args::Shares& shares, std::int64_t groups) {
    chain.add(Multiplication{.method = method,
                             .kernel = kernel,
                             .groups = groups,
                             .product = {{.shares = shares, .in_place = 1}, {weights, operand}},
                             .epilogue = epilogue});
  };
  if (const args::Shares all = shares_for(variant, 0, rows); can_finish_alone(epilogue.record)) {
    if (rows == 1 && one_row_ != nullptr)
      return add_whole(Method::one_row, one_row_, all,
                       epilogue.record.pairs / 4 / spec_of(*one_row_).defines.at("QUADS"));
    if (variant.has_epilogue && all.share == all.depth)
      return add_whole(Method::unsplit, variant.kernel, all, all.iterations / all.share);
  }
  for (std::int64_t first = 0; first < rows; first += rows_at_once_) {
    const args::Shares shares = shares_for(variant, first, std::min(rows, first + rows_at_once_));
    // A share of a tile or more leaves no tile in over two segments. A norm needs its whole head in one tile, though.
    const bool in_place =
        shares.share >= shares.depth && (epilogue.record.has_head_norm == 0 || epilogue.record.head_size <= kTileRows);
    chain.add(Multiplication{.method = variant.spec ? Method::split : Method::persistent,
                             .kernel = variant.kernel,
                             .form = {variant.token_tile, shape_.operand, shape_.coding},
                             .groups = ceil_div(shares.iterations, shares.share),
                             .product = {{.shares = shares, .in_place = in_place, .coding = shape_.coding.number()},
                                         {weights, operand, chain.partials()}},
                             .epilogue = epilogue});
  }
}

}  // namespace windlass::gpu
