// attention_mma.cl for paged heads of 256 and 512, which needs the local memory of sm_90.
//
// A warp's registers hold the sums of 256 channels, so queries stay in local memory. A head of 512 has a second four
// warps, for its second half: in each pair of warps that share rows, both add the other's scores to their own.
#define OWN_DEPTH 256
#define HALVES (DEPTH / OWN_DEPTH)
#define OWN_HALF ((int)get_local_id(0) / 128)
#define FIRST_CHANNEL (OWN_HALF * OWN_DEPTH)
#include "attention_blocks.cl"
#include "hopper.cl"

typedef struct {
  uint4 keys[KEYS * DEPTH / 8];
  uint4 values[KEYS * DEPTH / 8];
  uint4 queries[64 * ROW_BYTES / 16];
#if HALVES == 2
  float4 scores[KEYS / 8][GROUP];
#endif
} Blocks;

INLINE void offer_scores(const float scores[KEYS / 2], local Blocks* blocks) {
#if HALVES == 2
  UNROLL for (int i = 0; i < KEYS / 2; i += 4) {
    blocks->scores[i / 4][get_local_id(0)] = (float4)(scores[i], scores[i + 1], scores[i + 2], scores[i + 3]);
  }
#endif
}

INLINE void take_scores(float scores[KEYS / 2], local const Blocks* blocks) {
#if HALVES == 2
  UNROLL for (int i = 0; i < KEYS / 2; i += 4) {
    const float4 other = blocks->scores[i / 4][get_local_id(0) ^ 128];
    scores[i] += other.x, scores[i + 1] += other.y, scores[i + 2] += other.z, scores[i + 3] += other.w;
  }
#endif
}

KERNEL attend_to_large_heads(ATTENTION_PARAMETERS) {
  local Blocks blocks;
  EXIT_UNTIL_RETARGETED();
  const Attention a = ATTENTION_ARGUMENTS;
  const int kv_head = kv_head_of(&a, get_group_id(0)), warp = get_local_id(0) / 32 % 4;
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  const int first_row = tile.first_row + 16 * warp;
  const uint key_block = SHARED(blocks.keys), value_block = SHARED(blocks.values);
  const uint queries = SHARED(blocks.queries) + 16 * warp * ROW_BYTES;
  const bool brings_keys = OWN_HALF == 0, brings_values = OWN_HALF == HALVES - 1;

  if (brings_values) stage_queries(&a, &tile, kv_head, first_row, queries);
  if (brings_keys) stage_block(&a, &tile, kv_head, tile.first_key, false, key_block);
  Rows rows;
  begin_rows(&a, &tile, first_row, &rows);
  NO_UNROLL for (int first = tile.first_key; first < tile.end_key; first += KEYS) {
    await_copies();
    sync_team(1, GROUP);
    if (brings_values) stage_block(&a, &tile, kv_head, first, true, value_block);
    float scores[KEYS / 2] = {0};
    UNROLL for (int chunk = 0; chunk < OWN_DEPTH / 8; chunk += 2) {
      const uint4 q = load_blocks(queries + in_square(false) + 2 * FIRST_CHANNEL + 16 * chunk);
      add_scores(q, key_block + place_of(true, 0, FIRST_CHANNEL / 8), chunk, scores);
    }
    offer_scores(scores, &blocks);
    await_copies();
    sync_team(1, GROUP);
    if (brings_keys && first + KEYS < tile.end_key) stage_block(&a, &tile, kv_head, first + KEYS, false, key_block);
    take_scores(scores, &blocks);
    rescale_rows(weigh_block(scores, first, scale_of(&a, &tile), &rows), &rows);
    uint4 weights[KEYS / 16];
    pack_weights(scores, weights);
    add_block(weights, value_block + place_of(true, 0, FIRST_CHANNEL / 8), &rows);
  }
  store_rows(&a, &tile, kv_head, first_row, &rows);
}
