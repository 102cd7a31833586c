// What the team of eight warps in persistent.cl does with links, apart from multiplying.
#include "persistent_product.cl"

#include "expert_sum.cl"
#include "loop.cl"
#include "prepare.cl"
#include "sort_choices.cl"

// Four lanes have read each line, and take turns.
INLINE void discard_partials(Partials partials, bool exists) {
  sync_warp();
  const int own = lane_index() % 4;
  NO_UNROLL for (int i = own; exists && i < partials.count; i += 4) {
    discard_line(partials.first - own + i * partials.stride);
  }
}

// Runs the epilogue of a product's partial sums, or of the experts' sum. A warp stays with one strip of 32 quads, for
// every `step`th row. Warps take turns across work-groups, to involve every unit, unless the link keeps its rows.
// All but reading the first partial sums is done during the barrier that waits for them.
INLINE void finish_rows(local const Link* link, bool is_sum, local const TeamMemory* memory) {
  bool awaits = !is_sum;
  if (awaits) leave_phase();
  Epilogue e;
  read_epilogue(is_sum ? &link->as.sum.epilogue : &link->as.multiply.epilogue, &e);
  if (is_sum) make_bare(&e);
  const Shares shares = at_own_width(link->as.multiply.product.shares);
  global const float* buffer = (global const float*)link->as.multiply.product.at[kProductPartials];
  const int first_row = is_sum ? 0 : shares.first_row, end_row = is_sum ? link->as.sum.terms.rows : shares.end_row;
  const uint group = get_group_id(0), groups = get_num_groups(0), warps = TEAM / 32 * groups;
  const uint strips = ceil_div(e.pairs, 4 * 32), step = max(warps / strips, 1u);
  const bool keeps_rows = !is_sum && (EXPERTS || POST_NORMS) && link->keeps_rows;
  NO_UNROLL for (uint item = keeps_rows ? group * strips + warp_index() : warp_index() * groups + group;
                 item < (keeps_rows ? group + 1 : step) * strips; item += keeps_rows ? TEAM / 32 : warps) {
    int row = first_row + item / strips;
    if (row >= end_row) break;
    const int pair = (item % strips * 32 + lane_index()) * 4;
    const bool exists = pair < e.pairs;
    const Columns columns = open_columns(&e, exists ? pair : pair - TILE_ROWS / 2);
    Partials partials = {0, 0, WGMMA_WIDTH * TILE_ROWS / 4};
    NO_UNROLL for (; row < end_row; row += keeps_rows ? groups : step) {
      const OpenRow open = open_row(&e, &columns, row);
      Quad sums;
      if (is_sum) {
        const Terms terms = link->as.sum.terms;
        sums = add_terms(&terms, &e, row, columns.target);
      } else {
        if (partials.first == 0 || shares.token_blocks > 1) partials = find_partials(shares, buffer, row, columns.pair);
        if (awaits) await_other_groups();
        awaits = false;
        sums = add_partials(partials);
      }
      const float factor = factor_of(&e, memory, row);
      close_row(&e, &columns, open, exists, sums, factor,
                squares_in_other_half(&e, shares, buffer, row, columns.pair, factor), 0);
      if (!is_sum && DISCARDS && !has_wide_head_norm(&e)) discard_partials(partials, exists);
      partials.first += step * (TILE_ROWS / 4);
    }
  }
  if (awaits) await_other_groups();
}

// A Prepare, or a Dispatch, which begins with one. That counts work-groups from the last, as the first may be routing.
INLINE void prepare(local const Link* link, local TeamMemory* memory) {
  const Prepare rows = link->as.prepare;
  const Sort sort = link->as.dispatch.sort;
  const bool dispatches = EXPERTS && link->kind == kDispatchLink;
  const int groups = get_num_groups(0), first = dispatches ? groups - 1 - get_group_id(0) : get_group_id(0);
  NO_UNROLL for (int row = first; row < rows.rows; row += groups) {
    const RowLoads loads = start_row(&rows, row, 0);
    const int copies = dispatches ? sort.choices / rows.rows : 0;
    if (copies > 0) place_choices(&sort, row, copies, memory->prepare.targets);
    prepare_row(&rows, row, loads, sort.is_gathered ? 0 : copies, memory->prepare.targets, memory->prepare.cells);
    if (copies > 0) TEAM_SYNC();
  }
}

INLINE void route(Route route, local TeamMemory* memory) {
#if EXPERTS
  NO_UNROLL for (int row = get_group_id(0); row < route.rows; row += get_num_groups(0)) {
    route_row(&route, row, &memory->route);
    TEAM_SYNC();
  }
#endif
}

INLINE void sort(Sort sort, local TeamMemory* memory) {
#if EXPERTS
  if (get_group_id(0) == 0) sort_choices(&sort, memory->counts);
#endif
}

INLINE void run_loop(local const Loop* from) {
#if LOOPS
  Loop loop;
  READ_RECORD(from, &loop);
  const uint step = get_num_groups(0) * TEAM;
  NO_UNROLL for (uint index = get_group_id(0) * TEAM + get_local_id(0); index < loop.elements; index += step) {
    compute_element(&loop, index);
  }
#endif
}

INLINE void run_delta(local const Delta* from, local TeamMemory* memory) {
#if DELTA
  Delta delta;
  READ_RECORD(from, &delta);
  const bool mixes = delta.phase == kDeltaMix;
  const int items = mixes ? mix_items(&delta) : brief_items(&delta), at_once = mixes ? 1 : BRIEF_TOKENS / delta.longest;
  NO_UNROLL for (int item = get_group_id(0); item < items; item += at_once * get_num_groups(0)) {
    if (mixes) {
      mix_run(&delta, item, memory->delta.cells);
    } else {
      advance_briefly(&delta, item, &memory->delta);
      TEAM_SYNC();
    }
  }
#endif
}
