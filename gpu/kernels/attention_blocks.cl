// Blocks of 64 keys and values in local memory, and attention's two products on them by mma.sync.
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

// Each of four warps copies 16 keys or values.
INLINE void stage_block(const Attention* a, const AttentionTile* tile, int kv_head, int first, bool values, uint to) {
  const int own = get_local_id(0) / 32 % 4 * 16, count = tile->end_key - first - own;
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

// Adds the scores for the 16 channels of `q`, which start at chunk `chunk`.
INLINE void add_scores(uint4 q, uint keys, int chunk, float scores[KEYS / 2]) {
  keys += place_of(PAGED, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);  // across, then down
  UNROLL for (int i = 0; i < KEYS / 16; ++i) {
    const uint4 k = load_blocks(keys + place_of(PAGED, 16 * i, chunk));
    mma(PRECISION, scores + 8 * i, q, k.xy);
    mma(PRECISION, scores + 8 * i + 4, q, k.zw);
  }
}

INLINE void add_block(const uint4 weights[KEYS / 16], uint values, Rows* rows) {
  UNROLL for (int i = 0; i < KEYS / 16; ++i) {
    UNROLL for (int step = 0; step < OWN_DEPTH / 16; ++step) {
      const uint4 v = load_blocks_transposed(values + in_square(PAGED) + place_of(PAGED, 16 * i, 2 * step));
      mma(PRECISION, rows->sums + 8 * step, weights[i], v.xy);
      mma(PRECISION, rows->sums + 8 * step + 4, weights[i], v.zw);
    }
  }
}
