// What follows a product that leaves partial sums, as a launch of its own.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "finish_lanes.cl"
#include "partials.cl"
#include "prepare.cl"

INLINE void finish_partials(const Epilogue* e, Shares shares, global const float* partials, int row, int pair,
                            bool exists, local float* cells) {
  const Columns columns = open_columns(e, pair);
  const OpenRow open = open_row(e, &columns, row);
  const float factor = BEGINS_NORMS ? deferred_factor(e, row) : 1.0f;
  close_row(e, &columns, open, exists, add_partials(find_partials(shares, partials, row, pair)), factor,
            squares_in_other_half(e, shares, partials, row, pair, factor), cells);
}

// A work-item for each quad.
KERNEL finish_quads(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local float cells[GROUP];
  BIND_EPILOGUE();
  const Shares shares = product.shares;
  const uint quads = epilogue.pairs / 4, index = get_global_id(0);
  const bool exists = shares.first_row + index / quads < shares.end_row;
  const int row = exists ? shares.first_row + index / quads : shares.first_row, pair = index % quads * 4;
  const bool needs_all = HEAD_NORMS || (BEGINS_NORMS && epilogue.norm.begins);
  if (!needs_all && !exists) return;
  const bool is_padding = EXPERTS && shares.expert_tiles > 0 &&
                          row % shares.token_tile >= EXPERT_TILES[row / shares.token_tile].rows;
  if (!needs_all && is_padding) return;
  if (EXPERT_BIASES && has_experts(shares) && !is_padding) {
    epilogue.at[kBias] = bias_of_expert(&epilogue, epilogue.at[kBias], EXPERT_TILES[row / shares.token_tile].expert);
  }
  finish_partials(&epilogue, shares, AT(const float, partials), row, pair, exists && !is_padding, cells);
}

// A work-group for each row.
KERNEL finish_and_prepare_rows(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS, PREPARE_PARAMETERS) {
  local float cells[GROUP];
  BIND_EPILOGUE();
  BIND_PREPARE();
  epilogue.has_head_norm = epilogue.norm.begins = false;
  const int row = get_group_id(0);
  // All work-items go round equally often: the body can hold a barrier, and PoCL then takes them all through it.
  NO_UNROLL for (int first = 0; first < epilogue.pairs; first += 4 * GROUP) {
    const int pair = first + 4 * get_local_id(0);
    const bool exists = pair < epilogue.pairs;
    finish_partials(&epilogue, product.shares, AT(const float, partials), row, exists ? pair : 0, exists, cells);
  }
  TEAM_SYNC();
  prepare_row(&prepare, row, start_row(&prepare, row, 0), 0, 0, cells);
}
