// The team's side of a product in persistent.cl. Weights are wgmma's rows, and WGMMA_WIDTH tokens its columns.
//
// A work-group multiplies its segments (shares.cl) one after another, and each ends in one of three ways:
// - The product is not in place. The sums are stored as partials, and finished after a barrier across the device.
// - It is in place, and the segment begins its tile. The epilogue runs at once. If the segment does not end the tile,
//   its sums start from the next work-group's.
// - It is in place, and the segment is the rest of a tile. The sums are stored, and the work-group sets its signal.
//   Shares are at least a tile, so this is its first segment, and the other's last: nobody waits long.
#include "persistent_codes.cl"

#include "finish_lanes.cl"
#include "fragments.cl"
#include "grid_barrier.cl"
#include "partials.cl"

// A wide product's partial sums are discarded once read. They would otherwise take a share of main memory's time on
// their way out of the cache.
#define DISCARDS (WGMMA_WIDTH > NARROW_WIDTH)

// Saying what the token tile is turns divisions into shifts, and strides into parts of instructions.
INLINE Shares at_own_width(Shares shares) {
  shares.token_tile = WGMMA_WIDTH;
  return shares;
}

// NVIDIA's compiler would turn an assignment of a large record into a loop, through memory.
typedef uint __attribute__((may_alias)) Word;
#define READ_RECORD(from, to) \
  UNROLL for (int i = 0; i < sizeof(*(to)) / 4; i++) ((Word*)(to))[i] = ((local const Word*)(from))[i]

// An epilogue can only be of the kinds that the program has. The team runs each piece of code once
// a layer, so its length is what takes the time.
INLINE void read_epilogue(local const Epilogue* from, Epilogue* e) {
  READ_RECORD(from, e);
  if (TYPE != F16) e->half_precision = false;
  if (ONLY_ACTIVATION >= 0 && e->activation != kNoActivation) e->activation = ONLY_ACTIVATION;
  if (ONLY_ROPE >= 0 && e->rope != kNoRope) e->rope = ONLY_ROPE;
}

INLINE void compute_factors(local const Multiply* link, local float* factors) {
  if (link->epilogue.norm.parts == 0) return;
  Epilogue e;
  read_epilogue(&link->epilogue, &e);
  NO_UNROLL for (int row = get_local_id(0); row < link->product.shares.end_row; row += TEAM) {
    factors[row] = deferred_factor(&e, row);
  }
}

INLINE float factor_of(const Epilogue* e, local const TeamMemory* memory, int row) {
  return e->norm.parts > 0 ? memory->product.factors[row] : 1.0f;
}

INLINE void stage_sums(const float* sums, local TeamMemory* memory) {
  const int position = get_local_id(0) / 32 * 16 + lane_position();
  UNROLL for (int i = 0; i < STAGED_TOKENS / 4; i++) {
    local float* row = (local float*)memory->product.staged[lane_token() + fragment_token(i)];
    *(local float2*)(row + position) = (float2)(sums[fragment_sum(i)], sums[fragment_sum(i) + 2]);
  }
}

// The sums pass through local memory, since an output's two halves lie in different warps. They do so STAGED_TOKENS at
// a time, always from the first registers, so that the loop need not be unrolled. Half a warp finishes a token.
INLINE void finish_in_place(local const Multiply* link, Segment segment, float* sums, local TeamMemory* memory) {
  Epilogue e;
  read_epilogue(&link->epilogue, &e);
  const int within = lane_index() % TILE_QUADS * 4;
  const int tile = EXPERTS ? (uint)segment.weight_tile % (2 * e.pairs / TILE_ROWS) : segment.weight_tile;
  e.at[kBias] = bias_of_expert(&e, e.at[kBias], (uint)segment.weight_tile / (2 * e.pairs / TILE_ROWS));
  const Columns columns = open_columns(&e, tile * (TILE_ROWS / 2) + within);
  NO_UNROLL for (int first = 0; first < segment.rows; first += STAGED_TOKENS) {
    TEAM_SYNC();
    stage_sums(sums, memory);
    UNROLL for (int i = STAGED_TOKENS / 2; i < WGMMA_SUMS; i++) sums[i - STAGED_TOKENS / 2] = sums[i];
    TEAM_SYNC();
    const int count = min(STAGED_TOKENS, segment.rows - first);
    NO_UNROLL for (int token = 2 * warp_index(); token < count; token += TEAM / TILE_QUADS) {
      const bool exists = token + lane_index() / TILE_QUADS < count;
      const int own = exists ? token + lane_index() / TILE_QUADS : token, row = segment.first_row + first + own;
      const OpenRow open = open_row(&e, &columns, row);
      local const float4* staged = &memory->product.staged[own][packed_position(within) / 4];
      const Quad values = {staged[0], staged[4]};
      close_row(&e, &columns, open, exists, values, factor_of(&e, memory, row), 0.0f, 0);
    }
  }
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
    if (holds_codes(coding)) {
      multiply_coded_blocks(coding, blocks, segment.rows, rings, sums);
    } else if (EXPERTS && WGMMA_WIDTH > NARROW_WIDTH && segment.rows <= NARROW_WIDTH) {
      multiply_blocks(blocks, true, rings, sums);
    } else {
      multiply_blocks(blocks, false, rings, sums);
    }
    if (finishes) {
      finish_in_place(link, segment, sums, memory);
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
