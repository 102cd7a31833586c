// Flash attention by mma.sync, for tiles of 64 rows. Values arrive while keys are multiplied, and the next keys while
// values are.
#define KEYS 64
#include "attention_fragments.cl"

// In local memory, pages keep their blocks and dense rows stay rows, padded so that 8 of them lie in different banks.
#define ROW_BYTES (2 * DEPTH + 16)
#define ROW_CHUNKS (DEPTH / 8)
INLINE uint place_of(bool paged, int row, int chunk) {
  return paged ? 2 * block_index(row, 8 * chunk, DEPTH) : row * ROW_BYTES + 16 * chunk;
}

// They are there after await_copies().
INLINE void stage_chunk(uint to, int type, global const void* from, ulong index, int chunk, bool valid) {
  valid &= HEAD == DEPTH | chunk < CHUNKS;
  if (type == PRECISION) {
    copy_async(to, (global const ushort*)from + index + 8 * chunk, valid);
  } else {
    store_local(to, load_operand(type, from, index + 8 * chunk, valid));
  }
}

// Each warp copies 16 keys or values.
INLINE void stage_block(const Attention* a, const AttentionTile* tile, int kv_head, int first, bool values, uint to) {
  const int own = get_local_id(0) / 32 * 16, count = tile->end_key - first - own;
  const ulong start = key_index(a, tile, kv_head, count > 0 ? first + own : first);
  to += place_of(PAGED, own, 0);
  if (PAGED) {
    copy_page(to, (global const ushort*)a->keys + start + (values ? VALUE_OFFSET : 0), count);
    return;
  }
  UNROLL for (int i = 0; i < ROW_CHUNKS / 2; ++i) {
    const int key = (32 * i + lane_index()) / ROW_CHUNKS, chunk = (32 * i + lane_index()) % ROW_CHUNKS;
    stage_chunk(to + place_of(false, key, chunk), values ? VALUE_TYPE : KEY_TYPE, values ? a->values : a->keys,
                start + key * a->kv_heads * HEAD, chunk, key < count);
  }
}

INLINE void stage_queries(const Attention* a, const AttentionTile* tile, int kv_head, int first, uint to) {
  UNROLL for (int i = 0; i < ROW_CHUNKS / 2; ++i) {
    const int row = (32 * i + lane_index()) / ROW_CHUNKS, chunk = (32 * i + lane_index()) % ROW_CHUNKS;
    stage_chunk(to + place_of(false, row, chunk), Q_TYPE, a->q, query_index(a, kv_head, first + row), chunk,
                first + row < tile->end_row);
  }
}

// The lane's row among the four blocks of a 16 by 16 square, taken down and then across.
INLINE uint in_square(bool paged) { return place_of(paged, lane_index() % 16, lane_index() / 16); }

INLINE void score_block(const uint4 q[DEPTH / 16], uint keys, float scores[KEYS / 2]) {
  UNROLL for (int i = 0; i < KEYS / 2; ++i) scores[i] = 0;
  keys += place_of(PAGED, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);  // across, then down
  UNROLL for (int step = 0; step < DEPTH / 16; ++step) {
    UNROLL for (int i = 0; i < KEYS / 16; ++i) {
      const uint4 k = load_blocks(keys + place_of(PAGED, 16 * i, 2 * step));
      mma(PRECISION, scores + 8 * i, q[step], k.xy);
      mma(PRECISION, scores + 8 * i + 4, q[step], k.zw);
    }
  }
}

INLINE void add_block(const uint4 weights[KEYS / 16], uint values, Rows* rows) {
  UNROLL for (int i = 0; i < KEYS / 16; ++i) {
    UNROLL for (int step = 0; step < DEPTH / 16; ++step) {
      const uint4 v = load_blocks_transposed(values + in_square(PAGED) + place_of(PAGED, 16 * i, 2 * step));
      mma(PRECISION, rows->sums + 8 * step, weights[i], v.xy);
      mma(PRECISION, rows->sums + 8 * step + 4, weights[i], v.zw);
    }
  }
}

KERNEL attend_by_mma(ATTENTION_PARAMETERS) {
  local uint4 shared[2 * KEYS * ROW_BYTES / 16];
  const uint key_block = SHARED(shared), value_block = key_block + KEYS * ROW_BYTES;
  const Attention a = ATTENTION_ARGUMENTS;
  const int kv_head = kv_head_of(&a, get_group_id(0)), warp = get_local_id(0) / 32;
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  const int first_row = tile.first_row + 16 * warp;

  // Queries pass through the values' place on their way to registers.
  const uint queries = value_block + 16 * warp * ROW_BYTES;
  stage_queries(&a, &tile, kv_head, first_row, queries);
  stage_block(&a, &tile, kv_head, tile.first_key, false, key_block);
  Rows rows;
  begin_rows(&a, &tile, first_row, &rows);
  await_copies();
  sync_team(1, GROUP);
  uint4 q[DEPTH / 16];
  UNROLL for (int step = 0; step < DEPTH / 16; ++step) q[step] = load_blocks(queries + in_square(false) + 32 * step);

  NO_UNROLL for (int first = tile.first_key; first < tile.end_key; first += KEYS) {
    await_copies();
    sync_team(1, GROUP);
    stage_block(&a, &tile, kv_head, first, true, value_block);
    float scores[KEYS / 2];
    score_block(q, key_block, scores);
    await_copies();
    sync_team(1, GROUP);
    if (first + KEYS < tile.end_key) stage_block(&a, &tile, kv_head, first + KEYS, false, key_block);
    rescale_rows(weigh_block(scores, first, scale_of(&a, &tile), &rows), &rows);
    uint4 weights[KEYS / 16];
    pack_weights(scores, weights);
    add_block(weights, value_block, &rows);
  }
  store_rows(&a, &tile, kv_head, first_row, &rows);
}
