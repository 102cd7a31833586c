// Flash attention by mma.sync, for tiles of 64 rows. Values arrive while keys are multiplied, and the next keys while
// values are. With two halves of a head, warps that share rows each add the other's scores to their own.
#include "attention_blocks.cl"

typedef struct {
  uint4 keys[KEYS * PADDED_ROW_BYTES / 16];
  uint4 values[KEYS * PADDED_ROW_BYTES / 16];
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

KERNEL attend_by_mma(ATTENTION_PARAMETERS) {
  local Blocks blocks;
  const Attention a = ATTENTION_ARGUMENTS;
  const int kv_head = kv_head_of(&a, get_group_id(0));
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  const int first_row = tile.first_row + get_local_id(0) / 32 % 4 * 16;
  const uint keys = SHARED(blocks.keys), values = SHARED(blocks.values), own = place_of(PAGED, 0, FIRST_CHANNEL / 8);
  stage_block(&a, &tile, kv_head, tile.first_key, false, keys);
  uint4 q[OWN_DEPTH / 16];
  load_query_fragments(&a, &tile, kv_head, first_row, 16, q);
  Rows rows;
  begin_rows(&a, &tile, first_row, &rows);
  NO_UNROLL for (int first = tile.first_key; first < tile.end_key; first += KEYS) {
    await_copies();
    sync_team(1, GROUP);
    stage_block(&a, &tile, kv_head, first, true, values);
    float scores[KEYS / 2] = {0};
    UNROLL for (int step = 0; step < OWN_DEPTH / 16; ++step) add_scores(q[step], keys + own, 2 * step, scores);
    offer_scores(scores, &blocks);
    await_copies();
    sync_team(1, GROUP);
    if (first + KEYS < tile.end_key) stage_block(&a, &tile, kv_head, first + KEYS, false, keys);
    take_scores(scores, &blocks);
    rescale_rows(weigh_block(scores, first, scale_of(&a, &tile), &rows), &rows);
    uint4 weights[KEYS / 16];
    pack_weights(scores, weights);
    UNROLL for (int step = 0; step < OWN_DEPTH / 16; ++step) {
      add_values(weights, values + own, step, rows.sums + 8 * step);
    }
  }
  store_rows(&a, &tile, kv_head, first_row, &rows);
}
