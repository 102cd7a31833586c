// A whole Linear for many rows, by wgmma. Each work-group stays resident and takes tiles of 128 rows by WGMMA_WIDTH
// outputs: one warp feeds a ring by bulk copies, and eight multiply and then run the epilogue from their registers.
#define MAY_BE_RAGGED 0
#include "bind.cl"
#include "tile_epilogue.cl"
#include "tile_feeds.cl"

#if CODING != 0
#include "fp8_tile.cl"
#else
#ifndef SHARE
#define SHARE 0
#endif

INLINE void multiply_blocks(int blocks, Ring* ring, float* sums) {
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
  uint previous = 0;
  NO_UNROLL for (int block = 0; block < blocks; block++) {
    await_full(ring);
    if (GATHERS) fence_async();
    start_block(sums, stage_memory(ring) + own_rows, stage_memory(ring) + OPERAND_BYTES, false);
    await_all_but_last_block();
    if (block > 0 && lane_index() == 0) arrive_at(previous);
    previous = empty_barrier(ring);
    advance(ring);
  }
  await_blocks(sums);
  if (lane_index() == 0) arrive_at(previous);
}

// Sums are cut every SHARE blocks, and their parts added in order, as a split product's are. Registers have no room
// for the total so far, so that waits among the partial sums.
INLINE void multiply_in_parts(const Problem* p, Ring* ring, float* sums) {
  global float4* total = (global float4*)p->counters + get_group_id(0) * (64 * WGMMA_SUMS) + get_local_id(0);
  NO_UNROLL for (int done = 0;;) {
    multiply_blocks(SHARE, ring, sums);
    if (done > 0) {
      UNROLL for (int i = 0; i < WGMMA_SUMS; i += 4) {
        const float4 before = total[64 * i];
        sums[i] += before.x, sums[i + 1] += before.y, sums[i + 2] += before.z, sums[i + 3] += before.w;
      }
    }
    done += SHARE;
    if (done == p->depth) return;
    UNROLL for (int i = 0; i < WGMMA_SUMS; i += 4) {
      total[64 * i] = (float4)(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
    }
  }
}

INLINE void multiply_tile(const Problem* p, const Epilogue* e, int2 origin, int end_row, Ring* ring) {
  Lane lane = lane_in(e, end_row, origin);
  float sums[WGMMA_SUMS];
  if (SHARE > 0) {
    multiply_in_parts(p, ring, sums);
  } else {
    multiply_blocks(p->depth, ring, sums);
  }
  set_factor(e, &lane.upper);
  set_factor(e, &lane.lower);
  finish_tile(e, lane, sums);
}
#endif

INLINE void multiply(const Problem* p, const Epilogue* e, Ring ring) {
  for (int tile = get_group_id(0); tile < tile_count(p); tile += get_num_groups(0)) {
    multiply_tile(p, e, tile_origin(p, tile), p->rows, &ring);
  }
}

// For a warpgroup with no rows in this tile.
INLINE void pass_tile(const Problem* p, Ring* ring) {
  NO_UNROLL for (int block = 0; block < p->depth; block++) {
    await_full(ring);
    sync_warp();
    if (lane_index() == 0) arrive_at(empty_barrier(ring));
    advance(ring);
  }
}

// The shuffles tell the assembler that a warp branches as one.
INLINE void multiply_experts(const Problem* p, Epilogue* e, Ring ring) {
  const ulong biases = e->at[kBias];
  for (;;) {
    await_full(&ring);
    const int2 drawn = p->drawn->in_stage[ring.stage], origin = tile_origin(p, shuffle_from(drawn.x, 0));
    const int rows = shuffle_from(drawn.y, 0);
    if (rows == 0) return;
    if (rows > warp_index() / 4 * 64) {
      e->at[kBias] = bias_of_expert(e, biases, p->expert_tiles[origin.x / TILE_ROWS].expert);
      multiply_tile(p, e, origin, origin.x + rows, &ring);
    } else {
      pass_tile(p, &ring);
    }
  }
}

// The host builds this kernel for one kind of epilogue. These are what epilogue.cl has no macro for.
INLINE void specialise(Epilogue* e) {
  UNROLL for (int i = 0; i < kMaxSections; i++) e->sections[i].type = OUT_TYPES >> 2 * i & 3;
  e->sections[0].first_pair = 0;
  e->has_head_norm = HEAD_NORMS;
  e->scatters = EXPERTS && !TILED_OUTPUT;
  e->half_precision = TYPE == F16;
  if (!SCALED) e->scale = 1;
  if (TYPE != BF16 || !HAS_RESIDUAL || BATCH_INVARIANT) e->norm.begins = false;
  if (TYPE != BF16 || HAS_RESIDUAL || EXPERTS || BATCH_INVARIANT || CODING != 0) e->norm.parts = 0;
  if (ROPE != kNoRope || HEAD_NORMS) e->kv_head_size = HEAD_SIZE;
}

KERNEL multiply_tiles(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local uint4 memory[(STAGES * STAGE_BYTES + 1024) / 16];
  local ulong barriers[2 * STAGES];
  local Drawn drawn;
  EXIT_UNTIL_RETARGETED();
  BIND_EPILOGUE();
  specialise(&epilogue);
  // In the place of partial sums, experts take the counters, and FP8 its operand's factors.
  const Problem problem = {AT(const uchar, weights), AT(const uchar, operand), EXPERT_TILES, AT(uint, partials),
                           AT(const float, partials), &drawn, product.choices_a_row, product.shares.end_row,
                           2 * epilogue.pairs, product.shares.depth / (CODING != 0 ? 2 : 1)};
  const Ring ring = open_ring(memory, barriers, STAGES, STAGE_BYTES, FILLERS, 8);
  const int warp = warp_index();
  if (warp >= 8) {
    SHRINK_REGISTERS(40);
    if (warp < 8 + FEEDERS / 32) EXPERTS ? feed_experts(&problem, &epilogue, ring) : feed(&problem, &epilogue, ring);
  } else {
    GROW_REGISTERS(232);
    EXPERTS ? multiply_experts(&problem, &epilogue, ring) : multiply(&problem, &epilogue, ring);
  }
}
