// A whole Linear for many rows, by wgmma. Each work-group stays resident and takes tiles of 128 rows by WGMMA_WIDTH
// outputs: one warp feeds a ring by bulk copies, and eight multiply and then run the epilogue from their registers.
#define ARGUMENTS private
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
  int rows;
  int outputs;  // packed
  int depth;
} Problem;

INLINE int tile_count(const Problem* p) { return ceil_div(p->rows, TILE_ROWS) * ceil_div(p->outputs, WGMMA_WIDTH); }

// Its first row and first packed output.
INLINE int2 tile_origin(const Problem* p, uint tile) {
  const uint band_tiles = BAND * ceil_div(p->outputs, WGMMA_WIDTH), band = tile / band_tiles;
  const uint height = min(BAND, ceil_div(p->rows, TILE_ROWS) - (int)band * BAND), within = tile % band_tiles;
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
INLINE void feed(const Problem* p, const Epilogue* e, Ring ring) {
  const int lane = lane_index();
  for (int tile = get_group_id(0); tile < tile_count(p); tile += get_num_groups(0)) {
    const int2 origin = tile_origin(p, tile);
    const int end = min(origin.y + WGMMA_WIDTH, p->outputs), stored = origin.y / TILE_ROWS + lane - 1;
    const int first = max(origin.y, stored * TILE_ROWS), count = min(end, (stored + 1) * TILE_ROWS) - first;
    const int bytes = lane == 0 ? OPERAND_BYTES : count * ROW_BYTES;
    const int offset = lane == 0 ? 0 : OPERAND_BYTES + (first - origin.y) * ROW_BYTES;
    global const uchar* from =
        lane == 0 ? p->operand + (ulong)(origin.x / TILE_ROWS * p->depth) * OPERAND_BYTES
                  : p->weights + (ulong)(stored * p->depth) * OPERAND_BYTES + first % TILE_ROWS * ROW_BYTES;
    NO_UNROLL for (int block = 0; block < p->depth; block++, from += OPERAND_BYTES) {
      if (block == max(0, p->depth - 12)) prefetch_residual(p, e, origin);
      await_empty(&ring);
      if (lane == 0) expect_bytes(full_barrier(&ring), OPERAND_BYTES + (end - origin.y) * ROW_BYTES);
      sync_warp();
      if (bytes > 0) copy_bulk(stage_memory(&ring) + offset, from, bytes, full_barrier(&ring));
      advance(&ring);
    }
  }
}

INLINE void multiply(const Problem* p, const Epilogue* e, Ring ring) {
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  for (int tile = get_group_id(0); tile < tile_count(p); tile += get_num_groups(0)) {
    const Lane lane = lane_in(e, p->rows, tile_origin(p, tile));
    float sums[WGMMA_SUMS];
    UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
    uint previous = 0;
    NO_UNROLL for (int block = 0; block < p->depth; block++) {
      await_full(&ring);
      start_block(sums, stage_memory(&ring) + own_rows, stage_memory(&ring) + OPERAND_BYTES);
      await_all_but_last_block();
      if (block > 0 && lane_index() == 0) arrive_at(previous);
      previous = empty_barrier(&ring);
      advance(&ring);
    }
    await_blocks(sums);
    if (lane_index() == 0) arrive_at(previous);
    finish_tile(e, lane, sums);
  }
}

// The host builds this kernel for one kind of epilogue, so that its branches vanish.
INLINE void specialise(Epilogue* e) {
  e->section_count = SECTIONS;
  UNROLL for (int i = 0; i < kMaxSections; i++) e->sections[i].type = OUT_TYPE;
  e->sections[0].first_pair = 0;
  e->span = SPAN;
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
  if (TYPE != BF16 || HAS_RESIDUAL) e->norm.parts = 0;
  if (!CACHED) e->kv_heads = 0;
  if (ROPE != kNoRope) e->kv_head_size = HEAD_SIZE;
}

KERNEL multiply_tiles(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local uint4 memory[(STAGES * STAGE_BYTES + 1024) / 16];
  local ulong barriers[2 * STAGES];
  EXIT_UNTIL_RETARGETED();
  BIND_EPILOGUE();
  specialise(&epilogue);
  const Problem problem = {AT(const uchar, weights), AT(const uchar, operand), product.shares.end_row,
                           2 * epilogue.pairs, product.shares.depth};
  const Ring ring = open_ring(memory, barriers, STAGES, STAGE_BYTES, 1, 8);
  const int warp = warp_index();
  if (warp >= 8) {
    SHRINK_REGISTERS(40);
    if (warp == 8) feed(&problem, &epilogue, ring);
  } else {
    GROW_REGISTERS(232);
    multiply(&problem, &epilogue, ring);
  }
}
