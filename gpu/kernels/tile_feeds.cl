// How product_tiles.cl numbers its tiles, and the warps that bring their operands into the ring.
//
// With EXPERTS, each tile of rows is an entry of the list that Sort (arguments.h) wrote, and has its own weights.
// Work-groups then draw tiles from a counter. So tiles start in order, however their sizes differ, and those that share
// weights run together: otherwise each would read them from main memory.
//
// With GATHERS, x is not in sorted rows. A whole warpgroup then picks each tile's rows from it, 16 bytes at a time,
// which spares main memory a copy of x for every choice.
#include "coded.cl"
#include "epilogue.cl"
#include "hopper.cl"

#define OPERAND_BYTES (TILE_ELEMENTS * 2)
#define ROW_BYTES (TILE_COLUMNS * 2)
// With a CODING, which is FP8, a stage is two blocks deep, and tiles of weights are copied whole.
#define WEIGHT_ROW_BYTES (CODING == 0 ? ROW_BYTES : 2 * CODED_BLOCK_BYTES(CODING) / TILE_ROWS)
#define WEIGHT_TILE_BYTES (TILE_ROWS * WEIGHT_ROW_BYTES)
#define STAGE_BYTES ((OPERAND_BYTES + WGMMA_WIDTH * WEIGHT_ROW_BYTES + 1023) & ~1023)
#define STAGES ((LOCAL_BYTES - 2048) / STAGE_BYTES)
#define BAND 16  // row tiles that run together, so that their operand stays in the cache

#define FEEDERS (GATHERS ? 128 : 32)
#define FILLERS (GATHERS ? 1 + FEEDERS : 1)  // arrivals that fill a stage
#define GATHERED_AT_ONCE (128 / 8)           // rows

// What the feeders tell the others about experts' tiles.
typedef struct {
  int2 in_stage[STAGES];  // for the stage that begins a tile, its number and its rows
  int next[2];
} Drawn;

typedef struct {
  global const uchar* weights;
  global const uchar* operand;
  global const ExpertTile* expert_tiles;
  global uint* counters;  // of tiles drawn, and of work-groups that are done; zero between launches
  global const float* factors;  // of the rows of an FP8 operand
  local volatile Drawn* drawn;
  int choices_a_row;
  int rows;
  int outputs;  // packed
  int depth;    // in stages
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
  const int width = e->sections[0].width, size = size_of(RESIDUAL_TYPE);
  if (!HAS_RESIDUAL || GATED || origin.y >= width || width * size % 16 != 0) return;
  for (int row = origin.x + lane_index(); row < min(p->rows, origin.x + TILE_ROWS); row += 32) {
    prefetch_bulk((global const uchar*)e->at[kResidual] + ((ulong)row * width + origin.y) * size,
                  min(WGMMA_WIDTH, width - origin.y) * size);
  }
}

INLINE int feeder_index(void) { return get_local_id(0) % 128; }

// For each row that this work-item gathers from, where its 16 bytes of the first block lie, in units of that size.
INLINE void find_rows(const Problem* p, const Epilogue* e, int first, int rows, uint* places) {
  UNROLL for (int i = 0; i < TILE_ROWS / GATHERED_AT_ONCE; i++) {
    places[i] = ((global const int*)e->at[kSources])[first + min(i * GATHERED_AT_ONCE + feeder_index() / 8, rows - 1)];
  }
  UNROLL for (int i = 0; i < TILE_ROWS / GATHERED_AT_ONCE; i++) {
    places[i] = tiled_index(places[i] / p->choices_a_row, feeder_index() % 8 * 8, p->depth * TILE_COLUMNS) / 8;
  }
}

INLINE void gather_rows(global const uchar* block, const uint* places, int rows, const Ring* ring) {
  const int own = feeder_index() / 8;
  const uint to = stage_memory(ring) + 2 * (uint)tiled_index(own, feeder_index() % 8 * 8, TILE_COLUMNS);
  UNROLL for (int i = 0; i < TILE_ROWS / GATHERED_AT_ONCE; i++) {
    if (i * GATHERED_AT_ONCE + own >= rows) continue;
    copy_async(to + i * GATHERED_AT_ONCE * ROW_BYTES, (global const uint4*)block + places[i], true);
  }
  arrive_after_copies(full_barrier(ring));
}

// Feeder 0 copies the operand. The tile's weights may lie in three stored tiles, which feeders 1 to 3 copy from.
INLINE void feed_tile(const Problem* p, const Epilogue* e, int tile, ExpertTile contents, Ring* ring) {
  const int lane = min(feeder_index(), 4), operand_bytes = GATHERS ? 0 : contents.rows * ROW_BYTES;
  const int2 origin = tile_origin(p, tile);
  const int end = min(origin.y + WGMMA_WIDTH, p->outputs), stored = origin.y / TILE_ROWS + lane - 1;
  const int first = max(origin.y, stored * TILE_ROWS), count = min(end, (stored + 1) * TILE_ROWS) - first;
  const int bytes = lane == 0 ? operand_bytes : count * WEIGHT_ROW_BYTES;
  const int offset = lane == 0 ? 0 : OPERAND_BYTES + (first - origin.y) * WEIGHT_ROW_BYTES;
  const int weight_tile = contents.expert * (p->outputs / TILE_ROWS) + stored;
  global const uchar* from =
      lane == 0 ? p->operand + (ulong)(origin.x / TILE_ROWS * p->depth) * OPERAND_BYTES
                : p->weights + (ulong)(weight_tile * p->depth) * WEIGHT_TILE_BYTES + first % TILE_ROWS * ROW_BYTES;
  uint places[TILE_ROWS / GATHERED_AT_ONCE];
  if (GATHERS) find_rows(p, e, origin.x, contents.rows, places);
  NO_UNROLL for (int block = 0; block < p->depth; block++, from += lane == 0 ? OPERAND_BYTES : WEIGHT_TILE_BYTES) {
    if (block == max(0, p->depth - 12)) prefetch_residual(p, e, origin);
    await_empty(ring);
    if (lane == 0) expect_bytes(full_barrier(ring), operand_bytes + (end - origin.y) * WEIGHT_ROW_BYTES);
    sync_warp();
    if (bytes > 0) copy_bulk(stage_memory(ring) + offset, from, bytes, full_barrier(ring));
    if (GATHERS) gather_rows(p->operand + block * OPERAND_BYTES, places, contents.rows, ring);
    advance(ring);
  }
}

INLINE void feed(const Problem* p, const Epilogue* e, Ring ring) {
  const ExpertTile whole = {0, TILE_ROWS};
  for (int tile = get_group_id(0); tile < tile_count(p); tile += get_num_groups(0)) feed_tile(p, e, tile, whole, &ring);
}

// A tile of no rows ends the work.
INLINE void feed_experts(const Problem* p, const Epilogue* e, Ring ring) {
  const bool is_first = feeder_index() == 0;
  for (int tile = get_group_id(0), turn = 0;; turn ^= 1) {
    ExpertTile contents = {0, 0};
    if (tile < tile_count(p)) contents = p->expert_tiles[tile_origin(p, tile).x / TILE_ROWS];
    await_empty(&ring);
    if (is_first) p->drawn->in_stage[ring.stage] = (int2)(tile, contents.rows);
    if (contents.rows == 0) break;
    feed_tile(p, e, tile, contents, &ring);
    if (is_first) p->drawn->next[turn] = get_num_groups(0) + atomic_inc(p->counters);
    sync_team(1, FEEDERS);
    tile = p->drawn->next[turn];
  }
  if (GATHERS) arrive_at(full_barrier(&ring));
  if (!is_first) return;
  arrive_at(full_barrier(&ring));
  if (arrive_last(p->counters + 1, get_num_groups(0))) p->counters[0] = 0;
}
