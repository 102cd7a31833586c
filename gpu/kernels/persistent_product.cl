// The team's side of a product in persistent.cl. Weights are wgmma's rows, and WGMMA_WIDTH tokens its columns.
//
// A work-group multiplies its segments (shares.cl) one after another, and each ends in one of three ways:
// - The product is not in place. The sums are stored as partials, and finished after a barrier across the device.
// - It is in place, and the segment begins its tile. The epilogue runs at once. If the segment does not end the tile,
//   its sums start from the next work-group's.
// - It is in place, and the segment is the rest of a tile. The sums are stored, and the work-group sets its signal.
//   Shares are at least a tile, so this is its first segment, and the other's last: nobody waits long.
#include "persistent_codes.cl"

#include "grid_barrier.cl"
#include "partials.cl"
#include "persistent_epilogue.cl"

// A wide product's partial sums are discarded once read. They would otherwise take a share of main memory's time on
// their way out of the cache.
#define DISCARDS (WGMMA_WIDTH > NARROW_WIDTH)

// Saying what the token tile is turns divisions into shifts, and strides into parts of instructions.
INLINE Shares at_own_width(Shares shares) {
  shares.token_tile = WGMMA_WIDTH;
  return shares;
}

// The next work-group sets its signal to `nth`, the link's number from 1, once its sums are written.
INLINE void take_over_sums(local const Product* product, Segment segment, global uint* signals, int nth, float* sums) {
  if (get_local_id(0) == 0 && !await_count(signals + get_group_id(0) + 1, nth, MOST_TRIES)) give_up();
  TEAM_SYNC();
  global const float2* from =
      (global const float2*)((global const float*)product->at[kProductPartials] +
                             partials_index(product->shares, segment.part + 1) + lane_token() * TILE_ROWS +
                             get_local_id(0) / 32 * 16 + lane_position());
  UNROLL for (int i = 0; i < WGMMA_WIDTH / 4; i++) {
    const float2 two = from[fragment_token(i) * (TILE_ROWS / 2)];
    sums[fragment_sum(i)] = two.x;
    sums[fragment_sum(i) + 2] = two.y;
  }
}

// After a TEAM_SYNC that follows their use.
INLINE void discard_taken_over(local const Product* product, Segment segment) {
  global const float* from = (global const float*)product->at[kProductPartials] +
                             partials_index(at_own_width(product->shares), segment.part + 1);
  NO_UNROLL for (int at = 32 * get_local_id(0); at < segment.rows * TILE_ROWS; at += 32 * TEAM) discard_line(from + at);
}

// A wide block takes long enough to be worth starting while the one before it runs, though that one's stage is then
// freed later.
INLINE void multiply_blocks(int blocks, bool is_narrow, Rings* rings, float* sums) {
  const Ring* ring = &rings->weights;
  const bool overlaps = WGMMA_WIDTH > NARROW_WIDTH && !is_narrow;
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  uint previous = 0;
  await_blocks(sums);  // none is running, but this keeps the sums' first values out of the loop
  NO_UNROLL do {
    await_stage(ring);
    start_block(sums, stage_memory(ring) + own_rows, operand_memory(rings), is_narrow);
    if (overlaps) {
      await_all_but_last_block();
    } else {
      await_blocks(sums);
      previous = empty_barrier(ring);
    }
    if (previous != 0 && lane_index() == 0) arrive_at(previous);
    previous = empty_barrier(ring);
    advance_both(rings);
  } while (--blocks > 0);
  if (!overlaps) return;
  await_blocks(sums);
  if (lane_index() == 0) arrive_at(previous);
}

INLINE void multiply(local const Multiply* link, Rings* rings, global uint* signals, int nth,
                     local TeamMemory* memory) {
  const Shares shares = at_own_width(link->product.shares);
  global const ExpertTile* tiles = (global const ExpertTile*)link->product.at[kProductExpertTiles];
  const bool in_place = uniform(link->product.in_place);
  const int kind = uniform(kind_of(&link->epilogue));
  const int coding = uniform(link->product.coding);
  for (Walk walk = begin_walk(shares, tiles); uniform(has_segment(shares, &walk));) {
    Segment segment = take_segment(shares, tiles, &walk);
    segment.rows = uniform(segment.rows);
    const int blocks = uniform(segment.end - segment.begin);
    const bool finishes = in_place && uniform(segment.begin) == 0;
    float sums[WGMMA_SUMS];
    UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
    const bool takes_over = finishes && blocks < uniform(shares.depth);
    if (takes_over) take_over_sums(&link->product, segment, signals, nth, sums);
    const Targets targets = load_targets(&link->epilogue, segment);
    if (holds_codes(coding)) {
      multiply_coded_blocks(coding, blocks, segment.rows, rings, sums);
    } else if (EXPERTS && WGMMA_WIDTH > NARROW_WIDTH && segment.rows <= NARROW_WIDTH) {
      multiply_blocks(blocks, true, rings, sums);
    } else {
      multiply_blocks(blocks, false, rings, sums);
    }
    if (finishes) {
      finish_in_place(link, kind, segment, targets, sums, memory);
      if (DISCARDS && takes_over) discard_taken_over(&link->product, segment);
      continue;
    }
    store_fragments(shares, segment, (global float*)link->product.at[kProductPartials], get_local_id(0) / 32 * 16, 0,
                    sums, WGMMA_WIDTH / 8);
    if (!in_place) continue;
    TEAM_SYNC();
    if (get_local_id(0) == 0) publish_count(signals + get_group_id(0), nth);
  }
}
