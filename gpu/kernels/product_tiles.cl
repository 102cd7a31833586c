// A whole Linear for many rows, by wgmma. Each work-group stays resident and takes tiles of 128 rows by WGMMA_WIDTH
// outputs: one warp feeds a ring by bulk copies, and eight multiply and then run the epilogue from their registers.
//
// With EXPERTS, each tile of rows is an entry of the list that Sort (arguments.h) wrote, and has its own weights.
// Work-groups then draw tiles from a counter. So tiles start in order, however their sizes differ, and those that share
// weights run together: otherwise each would read them from main memory.
#include "bind.cl"
#include "tile_epilogue.cl"

#define OPERAND_BYTES (TILE_ELEMENTS * 2)
#define ROW_BYTES (TILE_COLUMNS * 2)
#define STAGE_BYTES (OPERAND_BYTES + WGMMA_WIDTH * ROW_BYTES)
#define STAGES ((LOCAL_BYTES - 2048) / STAGE_BYTES)
#define BAND 16  // row tiles that run together, so that their operand stays in the cache

typedef struct {
  global const uchar* weights;
  global const uchar* operand;
  global const ExpertTile* expert_tiles;
  global uint* counters;  // of tiles drawn, and of work-groups that are done; zero between launches
  local volatile int2* drawn;  // for the stage that begins a tile, its number and its rows
  int rows;
  int outputs;  // packed
  int depth;
} Problem;

INLINE int tile_count(const Problem* p) { return ceil_div(p->rows, TILE_ROWS) * ceil_div(p->outputs, WGMMA_WIDTH); }

// Its first row and first packed output.
INLINE int2 tile_origin(const Problem* p, uint tile) {
  const uint across = ceil_div(p->outputs, WGMMA_WIDTH);
  if (EXPERTS) return (int2)(tile / across * TILE_ROWS, tile % across * WGMMA_WIDTH);
  const uint band = tile / (BAND * across), within = tile % (BAND * across);
  const uint height = min(BAND, ceil_div(p->rows, TILE_ROWS) - (int)band * BAND);
  return (int2)((band * BAND + within % height) * TILE_ROWS, within / height * WGMMA_WIDTH);
}

INLINE void prefetch_residual(const Problem* p, const Epilogue* e, int2 origin) {
  const int width = e->sections[0].width, size = size_of(e->residual_type);
  if (!e->has_residual || e->gated || origin.y >= width || width * size % 16 != 0) return;
  for (int row = origin.x + lane_index(); row < min(p->rows, origin.x + TILE_ROWS); row += 32) {
    prefetch_bulk((global const uchar*)e->at[kResidual] + ((ulong)row * width + origin.y) * size,
                  min(WGMMA_WIDTH, width - origin.y) * size);
  }
}

// Lane 0 copies the operand. The tile's weights may lie in three stored tiles, which lanes 1 to 3 copy from.
INLINE void feed_tile(const Problem* p, const Epilogue* e, int tile, ExpertTile contents, Ring* ring) {
  const int lane = lane_index(), operand_bytes = contents.rows * ROW_BYTES;
  const int2 origin = tile_origin(p, tile);
  const int end = min(origin.y + WGMMA_WIDTH, p->outputs), stored = origin.y / TILE_ROWS + lane - 1;
  const int first = max(origin.y, stored * TILE_ROWS), count = min(end, (stored + 1) * TILE_ROWS) - first;
  const int bytes = lane == 0 ? operand_bytes : count * ROW_BYTES;
  const int offset = lane == 0 ? 0 : OPERAND_BYTES + (first - origin.y) * ROW_BYTES;
  const int weight_tile = contents.expert * (p->outputs / TILE_ROWS) + stored;
  global const uchar* from =
      lane == 0 ? p->operand + (ulong)(origin.x / TILE_ROWS * p->depth) * OPERAND_BYTES
                : p->weights + (ulong)(weight_tile * p->depth) * OPERAND_BYTES + first % TILE_ROWS * ROW_BYTES;
  NO_UNROLL for (int block = 0; block < p->depth; block++, from += OPERAND_BYTES) {
    if (block == max(0, p->depth - 12)) prefetch_residual(p, e, origin);
    await_empty(ring);
    if (lane == 0) expect_bytes(full_barrier(ring), operand_bytes + (end - origin.y) * ROW_BYTES);
    sync_warp();
    if (bytes > 0) copy_bulk(stage_memory(ring) + offset, from, bytes, full_barrier(ring));
    advance(ring);
  }
}

INLINE void feed(const Problem* p, const Epilogue* e, Ring ring) {
  const ExpertTile whole = {0, TILE_ROWS};
  for (int tile = get_group_id(0); tile < tile_count(p); tile += get_num_groups(0)) feed_tile(p, e, tile, whole, &ring);
}

// A tile of no rows ends the work.
INLINE void feed_experts(const Problem* p, const Epilogue* e, Ring ring) {
  for (int tile = get_group_id(0);;) {
    ExpertTile contents = {0, 0};
    if (tile < tile_count(p)) contents = p->expert_tiles[tile_origin(p, tile).x / TILE_ROWS];
    await_empty(&ring);
    if (lane_index() == 0) p->drawn[ring.stage] = (int2)(tile, contents.rows);
    if (contents.rows == 0) break;
    feed_tile(p, e, tile, contents, &ring);
    tile = shuffle_from(lane_index() == 0 ? get_num_groups(0) + atomic_inc(p->counters) : 0, 0);
  }
  if (lane_index() != 0) return;
  arrive_at(full_barrier(&ring));
  if (arrive_last(p->counters + 1, get_num_groups(0))) p->counters[0] = 0;
}

INLINE void multiply_tile(const Problem* p, const Epilogue* e, int2 origin, int end_row, Ring* ring) {
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  const Lane lane = lane_in(e, end_row, origin);
  float sums[WGMMA_SUMS];
  UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
  uint previous = 0;
  NO_UNROLL for (int block = 0; block < p->depth; block++) {
    await_full(ring);
    start_block(sums, stage_memory(ring) + own_rows, stage_memory(ring) + OPERAND_BYTES, false);
    await_all_but_last_block();
    if (block > 0 && lane_index() == 0) arrive_at(previous);
    previous = empty_barrier(ring);
    advance(ring);
  }
  await_blocks(sums);
  if (lane_index() == 0) arrive_at(previous);
  finish_tile(e, lane, sums);
}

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
INLINE void multiply_experts(const Problem* p, const Epilogue* e, Ring ring) {
  for (;;) {
    await_full(&ring);
    const int2 drawn = p->drawn[ring.stage], origin = tile_origin(p, shuffle_from(drawn.x, 0));
    const int rows = shuffle_from(drawn.y, 0);
    if (rows == 0) return;
    if (rows > warp_index() / 4 * 64) {
      multiply_tile(p, e, origin, origin.x + rows, &ring);
    } else {
      pass_tile(p, &ring);
    }
  }
}

// The host builds this kernel for one kind of epilogue, so that its branches vanish.
INLINE void specialise(Epilogue* e) {
  e->section_count = SECTIONS;
  UNROLL for (int i = 0; i < kMaxSections; i++) e->sections[i].type = OUT_TYPE;
  e->sections[0].first_pair = 0;
  e->span = SPAN;
  e->period = PERIOD;
  e->has_head_norm = HEAD_NORMS;
  e->scatters = EXPERTS && !TILED;
  e->has_bias = HAS_BIAS;
  e->half_precision = TYPE == F16;
  if (!SCALED) e->scale = 1;
  e->activation = ACTIVATION;
  e->gated = GATED;
  e->rope = ROPE;
  e->head_size = HEAD_SIZE;
  e->rotated_width = ROTATED_WIDTH;
  e->has_residual = HAS_RESIDUAL;
  e->residual_type = RESIDUAL_TYPE;
  e->tiled = TILED;
  e->ragged = false;
  if (TYPE != BF16 || !HAS_RESIDUAL) e->norm.begins = false;
  if (TYPE != BF16 || HAS_RESIDUAL || EXPERTS) e->norm.parts = 0;
  if (!CACHED) e->kv_heads = 0;
  if (ROPE != kNoRope || HEAD_NORMS) e->kv_head_size = HEAD_SIZE;
}

KERNEL multiply_tiles(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local uint4 memory[(STAGES * STAGE_BYTES + 1024) / 16];
  local ulong barriers[2 * STAGES];
  local int2 drawn[STAGES];
  EXIT_UNTIL_RETARGETED();
  BIND_EPILOGUE();
  specialise(&epilogue);
  // It has no partial sums, and takes the counters in their place.
  const Problem problem = {AT(const uchar, weights), AT(const uchar, operand), EXPERT_TILES, AT(uint, partials),
                           drawn, product.shares.end_row, 2 * epilogue.pairs, product.shares.depth};
  const Ring ring = open_ring(memory, barriers, STAGES, STAGE_BYTES, 1, 8);
  const int warp = warp_index();
  if (warp >= 8) {
    SHRINK_REGISTERS(40);
    if (warp == 8) EXPERTS ? feed_experts(&problem, &epilogue, ring) : feed(&problem, &epilogue, ring);
  } else {
    GROW_REGISTERS(232);
    EXPERTS ? multiply_experts(&problem, &epilogue, ring) : multiply(&problem, &epilogue, ring);
  }
}
