#include "gpu/steps/split_product.h"

#include <algorithm>

namespace windlass::gpu {

args::Shares share_out(const ProductShape& shape, const ProductVariant& variant, int groups, std::int64_t first_row,
                       std::int64_t end_row) {
  // A smaller share costs more in partial sums than it gains in balance.
  constexpr int kLeastShare = 4;
  const auto token_blocks = static_cast<int>(ceil_div(end_row - first_row, variant.token_tile));
  const int tiles = static_cast<int>(shape.weight_rows / kTileRows) * token_blocks;
  const int units = tiles * shape.depth;
  // With tiles to spare, whole ones run in order, so that neighbours find their operands in the cache.
  const bool whole_tiles = variant.spec && token_blocks > 1 && tiles >= 2 * groups;
  return {.first_row = static_cast<int>(first_row),
          .end_row = static_cast<int>(end_row),
          .token_tile = variant.token_tile,
          .token_blocks = token_blocks,
          .depth = shape.depth,
          .units = units,
          .share = whole_tiles ? shape.depth : std::max(kLeastShare, static_cast<int>(ceil_div(units, groups)))};
}

SplitProduct::SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows)
    : shape_(shape), units_(planner.device().traits().units), rows_at_once_(rows_in_a_pass(shape)) {
  const std::int64_t passes = ceil_div(most_rows, rows_at_once_);
  most_rows = std::min(most_rows, rows_at_once_);
  variants_ = plan_variants(planner, shape, most_rows);
  for (const ProductVariant& variant : variants_) {
    const std::int64_t most_tiles = shape.weight_rows / kTileRows * ceil_div(most_rows, variant.token_tile);
    const std::int64_t slots = most_tiles + std::int64_t{units_} * variant.groups_per_unit;
    planner.chain().reserve_partials(slots * variant.token_tile * kTileRows * sizeof(float));
  }
  planner.chain().plan_links(planner, 1 + passes);
}

void SplitProduct::record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue,
                          std::int64_t rows) const {
  const ProductVariant& variant = variant_for(variants_, rows);
  for (std::int64_t first = 0; first < rows; first += rows_at_once_) {
    const args::Shares shares =
        share_out(shape_, variant, units_ * variant.groups_per_unit, first, std::min(rows, first + rows_at_once_));
    // A share of a tile or more leaves no tile in over two segments. A norm needs its whole head in one tile, though.
    const bool in_place =
        shares.share >= shares.depth && (epilogue.record.has_head_norm == 0 || epilogue.record.head_size <= kTileRows);
    chain.add(Multiplication{.method = variant.spec ? Method::split : Method::persistent,
                             .kernel = variant.kernel,
                             .form = {variant.token_tile, shape_.operand, shape_.coding},
                             .groups = ceil_div(shares.units, shares.share),
                             .product = {{.shares = shares, .in_place = in_place, .coding = shape_.coding.number()},
                                         {weights, operand, chain.partials()}},
                             .epilogue = epilogue});
  }
}

}  // namespace windlass::gpu
