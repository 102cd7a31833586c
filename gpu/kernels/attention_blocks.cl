// Blocks of keys and values in local memory, and attention's two products on them by mma.sync. Any device has room for
// a block of each.
#define KEYS (DEPTH <= 128 ? 64 : 8192 / DEPTH)
#include "attention_fragments.cl"

// In local memory, pages keep their blocks and dense rows stay rows, padded so that 8 of them lie in different banks.
#define PADDED_ROW_BYTES (2 * DEPTH + 16)
#define ROW_CHUNKS (DEPTH / 8)
INLINE uint place_of(bool paged, int row, int chunk) {
  return paged ? 2 * block_index(row, 8 * chunk, DEPTH) : row * PADDED_ROW_BYTES + 16 * chunk;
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

// Each 16 keys or values have a warp, or several. Those outside the tile are zeros.
INLINE void stage_block(const Attention* a, const AttentionTile* tile, int kv_head, int first, bool values, uint to) {
  const int parts = GROUP / 32 / (KEYS / 16), warp = get_local_id(0) / 32, own = warp / parts * 16;
  const int count = first + own < tile->first_key ? 0 : tile->end_key - first - own;
  const ulong start = key_index(a, tile, kv_head, count > 0 ? first + own : tile->first_key);
  to += place_of(PAGED, own, 0);
  if (PAGED) {
    global const ushort* page = (global const ushort*)a->keys + CACHED(start + (values ? VALUE_OFFSET : 0));
    copy_page(to, page, count, warp % parts, parts);
    return;
  }
  UNROLL for (int i = 0; i < ROW_CHUNKS / 2; ++i) {
    const int key = (32 * i + lane_index()) / ROW_CHUNKS, chunk = (32 * i + lane_index()) % ROW_CHUNKS;
    stage_chunk(to + place_of(false, key, chunk), values ? VALUE_TYPE : KEY_TYPE, values ? a->values : a->keys,
                start + key * a->kv_heads * HEAD, chunk, key < count);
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

// Adds the block's values for the `step`th 16 channels.
INLINE void add_values(const uint4 weights[KEYS / 16], uint values, int step, float sums[8]) {
  UNROLL for (int i = 0; i < KEYS / 16; ++i) {
    const uint4 v = load_blocks_transposed(values + in_square(PAGED) + place_of(PAGED, 16 * i, 2 * step));
    mma(PRECISION, sums, weights[i], v.xy);
    mma(PRECISION, sums + 4, weights[i], v.zw);
  }
}
