#include "gpu/steps/expert_product.h"

#include <algorithm>

#include "gpu/steps/tiled_product.h"

namespace windlass::gpu {

ExpertProduct::ExpertProduct(Planner& planner, const ProductShape& shape, const args::Epilogue& epilogue, int experts,
                             int top_k, int choices_a_row, std::int64_t most_rows)
    : shape_(shape),
      experts_(experts),
      top_k_(top_k),
      choices_a_row_(choices_a_row),
      units_(planner.device().traits().units),
      // Writing every expert's codes out as floats first would take more time and memory than wgmma saves.
      has_wgmma_tiles_(tier_for(planner.device(), shape) == Tier::wgmma && !shape.coding),
      variants_(plan_variants(planner, shape, most_rows)) {
  const std::int64_t sorted_rows = most_sorted_rows(most_rows * top_k, experts);
  planner.chain().plan_links(planner, ceil_div(sorted_rows, rows_in_a_pass(shape)));
  if (variants_.front().spec) {
    planner.chain().reserve_partials(std::min(sorted_rows, rows_in_a_pass(shape)) * shape.weight_rows * sizeof(float));
  }
  if (!has_wgmma_tiles_ || most_rows <= kTileRows || !can_specialise(epilogue, section_types(epilogue))) return;
  tile_width_ = width_for_many_tiles(shape);
  KernelSpec spec = tiles_spec(epilogue, shape.operand, tile_width_);
  spec.defines["EXPERTS"] = 1;
  spec.defines["EXPERT_BIASES"] = epilogue.has_bias;
  spec.defines["GATHERS"] = choices_a_row_ > 0;
  tiles_kernel_ = &planner.device().kernel(spec);
}

std::int64_t ExpertProduct::rows_wanted(std::int64_t rows) const {
  // The layers around take this tile, and a persistent launch has one. Rows that an expert lacks are not even copied.
  if (!variants_.front().spec && rows <= kTileRows) return rows;
  if (has_wgmma_tiles_ && rows > kTileRows) return kTileRows;
  // With twice an expert's even share, few experts need a second tile.
  return std::min(rows, 2 * ceil_div(rows * top_k_, experts_));
}

std::int64_t ExpertProduct::most_operand_rows(std::int64_t most_rows) const {
  if (!gathers(most_rows)) return most_sorted_rows(most_rows * top_k_, experts_);
  return std::max(most_sorted_rows(kTileRows * top_k_, experts_), most_rows * top_k_ / choices_a_row_);
}

int ExpertProduct::token_tile(std::int64_t rows) const { return variant_for(variants_, rows_wanted(rows)).token_tile; }

void ExpertProduct::record(Recorder& recorder, Region weights, Region operand, EpiloguePhase epilogue,
                           const SortPhase& sort) const {
  Chain& chain = recorder.chain();
  const int token_tile = sort.record.token_tile;
  const ProductVariant& variant = variant_for(variants_, token_tile);
  const bool by_tiles = is_by_tiles(sort.record.choices / top_k_);
  const Method launched = variant.has_epilogue && can_finish_alone(epilogue.record) ? Method::unsplit : Method::split;
  const Method method = by_tiles ? Method::tiles : variant.spec ? launched : Method::persistent;
  const int expert_tiles = static_cast<int>(shape_.weight_rows / kTileRows);
  const int rows = sort.record.tiles * token_tile;
  const int rows_at_once = method == Method::split ? static_cast<int>(rows_in_a_pass(shape_)) : rows;
  epilogue.at[args::kSources] = sort.at[args::kSortSources];
  for (int first = 0; first < rows; first += rows_at_once) {
    const int blocks = std::min(rows_at_once, rows - first) / token_tile;
    const args::Shares shares{.first_row = first,
                              .end_row = first + blocks * token_tile,
                              .token_tile = token_tile,
                              .token_blocks = blocks,
                              .depth = shape_.depth,
                              .iterations = blocks * expert_tiles,
                              .share = shape_.depth,
                              .expert_tiles = expert_tiles};
    chain.add(Multiplication{
        .method = method,
        .kernel = by_tiles ? tiles_kernel_ : variant.kernel,
        .form = {token_tile, shape_.operand, shape_.coding},
        .groups = by_tiles ? units_ : shares.iterations,
        .tile_width = by_tiles ? tile_width_ : static_cast<int>(kTileRows),
        .product =
            {{.shares = shares, .choices_a_row = choices_a_row_, .in_place = 1, .coding = shape_.coding.number()},
             {weights, operand, by_tiles ? recorder.counters() : chain.partials(), sort.at[args::kSortTiles]}},
        .epilogue = epilogue});
  }
}

}  // namespace windlass::gpu
