// What the team of eight warps in persistent.cl does with each link. Weights are wgmma's rows, and WGMMA_WIDTH tokens
// its columns.
#include "wgmma_product.cl"

#define TEAM 256
#define TEAM_SYNC() sync_team(1, TEAM)
#define ARGUMENTS local
#include "coded_mma.cl"
#include "deferred_norm.cl"
#include "fragments.cl"
#include "grid_barrier.cl"
#include "partials.cl"
#include "prepare.cl"
#ifdef HEAD
#include "attention_decode.cl"
#endif

// A stage of the ring has up to STAGE_BLOCKS blocks of weights, then their rows of x. Coded blocks are too small to be
// worth a barrier each.
#define BLOCK_BYTES (CODE_BITS == 0 ? TILE_ELEMENTS * 2 : CODED_BLOCK_BYTES(CODE_BITS))
#define STAGE_BLOCKS (CODE_BITS == 0 || WGMMA_WIDTH > 32 ? 1 : 16 / CODE_BITS)
#define WEIGHT_BYTES (STAGE_BLOCKS * BLOCK_BYTES)
#define ROW_BYTES (TILE_COLUMNS * 2)
#define OPERAND_BYTES (WGMMA_WIDTH * ROW_BYTES)
#define STAGED_TOKENS (WGMMA_WIDTH < 32 ? WGMMA_WIDTH : 32)
#define TILE_QUADS (TILE_ROWS / 8)

typedef union {
  struct {
    float4 staged[STAGED_TOKENS][TILE_ROWS / 4 + 1];
    float factors[kMostDeferredRows];
  } product;
  float cells[TEAM];
#ifdef HEAD
  DecodeShared attention;
#endif
} TeamMemory;

// A stage's weights have a barrier of their own, so that the warp that asks for them can tell when they have come.
INLINE uint weights_barrier(const Ring* ring) { return ring->barriers + 16 * ring->stages + 8 * ring->stage; }
INLINE void await_weights(const Ring* ring) { await_barrier(weights_barrier(ring), ring->lap); }

INLINE void await_stage(const Ring* ring) {
  await_full(ring);
  await_weights(ring);
}

// Then no tile has more than two segments, and the second is the first that its work-group multiplies. So the
// work-group with the first can start from the other's sums, and finish the tile without a barrier.
INLINE bool finishes_in_place(Shares shares) { return shares.share >= shares.depth; }

INLINE void compute_factors(local const Multiply* link, local float* factors) {
  if (link->epilogue.norm.parts == 0) return;
  NO_UNROLL for (int row = get_local_id(0); row < link->product.shares.end_row; row += TEAM) {
    float4 parts[kMostSquares / 4];
    UNROLL for (int i = 0; i < kMostSquares / 4; i++) parts[i] = load_squares(&link->epilogue, row, 4 * i);
    float squares = 0;
    UNROLL for (int i = 0; i < kMostSquares / 4; i++) squares += add_squares(&link->epilogue, parts[i], 4 * i);
    factors[row] = norm_factor(&link->epilogue, squares);
  }
}

// A whole warp calls this, each half for one row of one tile. The sums are `staged`, or else the product's partials.
INLINE void finish_lane(local const Multiply* link, local const TeamMemory* memory, int row, int pair, bool exists,
                        bool is_staged, local const float4* staged) {
  local const Epilogue* e = &link->epilogue;
  const Target target = target_of(e, pair);
  const int slot = load_slot(e, row);
  const Extras extras = load_extras(e, row, pair, target);
  const Quad gain = load_next_gain(e, target);
  Quad values;
  if (is_staged) {
    values.a = staged[0];
    values.b = staged[4];
  } else {
    values = add_partials(link->product.shares, (global const float*)link->product.at[kProductPartials], row, pair);
  }
  values = finish_quad(e, target, values, e->norm.parts > 0 ? memory->product.factors[row] : 1.0f, extras);
  if (exists) store_quad(e, row, slot, target, values);
  if (!e->norm.begins) return;
  float squares = exists ? store_next_operand(e, row, target, values, gain) : 0;
  UNROLL for (int lanes = TILE_QUADS / 2; lanes > 0; lanes /= 2) squares += shuffle_xor(squares, lanes);
  if (exists && lane_index() % TILE_QUADS == 0) store_squares(e, row, 2 * pair / TILE_ROWS, squares);
}

// After a barrier. Warps take turns across work-groups, to involve every unit.
INLINE void finish_partials(local const Multiply* link, local const TeamMemory* memory) {
  const int first_row = link->product.shares.first_row;
  const uint quads = link->epilogue.pairs / 4, all = quads * (link->product.shares.end_row - first_row);
  NO_UNROLL for (uint first = (warp_index() * get_num_groups(0) + get_group_id(0)) * 32; first < all;
                 first += TEAM * get_num_groups(0)) {
    const bool exists = first + lane_index() < all;
    const uint i = exists ? first + lane_index() : first;
    finish_lane(link, memory, first_row + i / quads, i % quads * 4, exists, false, 0);
  }
}

INLINE void stage_sums(const float* sums, local TeamMemory* memory) {
  const int position = get_local_id(0) / 32 * 16 + lane_position();
  UNROLL for (int i = 0; i < STAGED_TOKENS / 4; i++) {
    local float* row = (local float*)memory->product.staged[lane_token() + fragment_token(i)];
    *(local float2*)(row + position) = (float2)(sums[fragment_sum(i)], sums[fragment_sum(i) + 2]);
  }
}

// The sums pass through local memory, since an output's two halves lie in different warps.
INLINE void finish_in_place(local const Multiply* link, Segment segment, float* sums, local TeamMemory* memory) {
  const int end = min(link->product.shares.end_row - segment.first_row, WGMMA_WIDTH);
  const int within = lane_index() % TILE_QUADS * 4, pair = segment.weight_tile * (TILE_ROWS / 2) + within;
  NO_UNROLL for (int first = 0; first < end; first += STAGED_TOKENS) {
    TEAM_SYNC();
    stage_sums(sums, memory);
    UNROLL for (int i = STAGED_TOKENS / 2; i < WGMMA_SUMS; i++) sums[i - STAGED_TOKENS / 2] = sums[i];
    TEAM_SYNC();
    NO_UNROLL for (int token = 2 * warp_index(); token < min(STAGED_TOKENS, end - first); token += TEAM / TILE_QUADS) {
      const bool exists = first + token + lane_index() / TILE_QUADS < end;
      const int own = exists ? token + lane_index() / TILE_QUADS : token;
      finish_lane(link, memory, segment.first_row + first + own, pair, exists, true,
                  &memory->product.staged[own][packed_position(within) / 4]);
    }
  }
}

// The next work-group sets its signal to `nth`, the link's number from 1, once its sums are written.
INLINE void take_over_sums(local const Product* product, Segment segment, global uint* signals, int nth, float* sums) {
  if (get_local_id(0) == 0 && !await_count(signals + get_group_id(0) + 1, nth, MOST_TRIES)) give_up();
  TEAM_SYNC();
  global const float2* from =
      (global const float2*)((global const float*)product->at[kProductPartials] +
                             partials_index(product->shares, segment.slot + 1) + lane_token() * TILE_ROWS +
                             get_local_id(0) / 32 * 16 + lane_position());
  UNROLL for (int i = 0; i < WGMMA_WIDTH / 4; i++) {
    const float2 two = from[fragment_token(i) * (TILE_ROWS / 2)];
    sums[fragment_sum(i)] = two.x;
    sums[fragment_sum(i) + 2] = two.y;
  }
}

INLINE void multiply_blocks(int blocks, Ring* ring, float* sums) {
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  NO_UNROLL for (int block = 0; block < blocks; block++) {
    await_stage(ring);
    start_block(sums, stage_memory(ring) + own_rows, stage_memory(ring) + BLOCK_BYTES);
    await_blocks(sums);
    if (lane_index() == 0) arrive_at(empty_barrier(ring));
    advance(ring);
  }
}

INLINE void multiply_coded_blocks(int blocks, Ring* ring, float* sums) {
  NO_UNROLL for (; blocks > 0; blocks -= STAGE_BLOCKS) {
    await_stage(ring);
    const uint weights = stage_memory(ring), operand = weights + WEIGHT_BYTES;
    if (blocks >= STAGE_BLOCKS) {
      UNROLL for (int i = 0; i < STAGE_BLOCKS; i++) {
        multiply_coded(weights + i * BLOCK_BYTES, operand + i * OPERAND_BYTES, WGMMA_WIDTH, sums);
      }
    } else {
      NO_UNROLL for (int i = 0; i < blocks; i++) {
        multiply_coded(weights + i * BLOCK_BYTES, operand + i * OPERAND_BYTES, WGMMA_WIDTH, sums);
      }
    }
    sync_warp();
    if (lane_index() == 0) arrive_at(empty_barrier(ring));
    advance(ring);
  }
}

// The assembler overlaps wgmma only where it knows that a warp branches as one, which a shuffle tells it.
INLINE int uniform(int value) { return shuffle_from(value, 0); }

INLINE void multiply(local const Multiply* link, Ring* ring, global uint* signals, int nth, local TeamMemory* memory) {
  const Shares shares = link->product.shares;
  const bool in_place = uniform(finishes_in_place(shares));
  int unit = uniform(first_unit(shares));
  const int end = uniform(end_unit(shares));
  while (unit < end) {
    const Segment segment = segment_at(shares, unit);
    const int blocks = uniform(segment.end - segment.begin);
    const bool finishes = in_place && uniform(segment.begin) == 0;
    unit += blocks;
    float sums[WGMMA_SUMS];
    UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
    if (finishes && blocks < uniform(shares.depth)) take_over_sums(&link->product, segment, signals, nth, sums);
    if (CODE_BITS == 0) {
      multiply_blocks(blocks, ring, sums);
    } else {
      multiply_coded_blocks(blocks, ring, sums);
    }
    if (finishes) {
      finish_in_place(link, segment, sums, memory);
      continue;
    }
    store_fragments(shares, segment, (global float*)link->product.at[kProductPartials], get_local_id(0) / 32 * 16, 0,
                    sums, WGMMA_WIDTH / 8);
    if (!in_place) continue;
    TEAM_SYNC();
    if (get_local_id(0) == 0) publish_count(signals + get_group_id(0), nth);
  }
}

INLINE void prepare(local const Prepare* rows, local TeamMemory* memory) {
  NO_UNROLL for (int row = get_group_id(0); row < rows->rows; row += get_num_groups(0)) {
    prepare_row(rows, row, memory->cells);
  }
}

INLINE void attend(local const Attend* attend, local TeamMemory* memory) {
#ifdef HEAD
  local const Word64* at = attend->at;
  const Attention attention = {
      (global const void*)at[kQueries], (global const void*)at[kLayer],           (global const void*)at[kLayer],
      (global const int*)at[kPages],    (global const AttentionTile*)at[kTiles],  (global void*)at[kAttended],
      (global float*)at[kSplits],       (global uint*)at[kCounters],              KV_HEADS,
      HEAD_GROUP,                       attend->items,                            attend->scale};
  NO_UNROLL for (int item = get_group_id(0); item < attention.items; item += get_num_groups(0)) {
    attend_narrow(&attention, item, &memory->attention);
    TEAM_SYNC();
  }
#endif
}
