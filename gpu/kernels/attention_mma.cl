// Flash attention by mma.sync, for tiles of 64 rows. Values arrive while keys are multiplied, and the next keys while
// values are.
#include "attention_blocks.cl"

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
    float scores[KEYS / 2] = {0};
    UNROLL for (int step = 0; step < DEPTH / 16; ++step) add_scores(q[step], key_block, 2 * step, scores);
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
