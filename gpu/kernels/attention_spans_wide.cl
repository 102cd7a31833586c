// attention_spans.cl for tiles of 64 rows, which otherwise runs as attention_mma.cl does.
#include "attention_spans.cl"

// The spans so far. They are seldom needed, so `volatile` keeps them out of registers.
typedef struct {
  volatile float sums[DEPTH / 2];
  float largest[2], total[2];
} Spans;

INLINE void fold_block(const uint4 weights[KEYS / 16], const float2 own[2], uint values, Rows* rows) {
  float2 factors[2];
  UNROLL for (int r = 0; r < 2; ++r) factors[r] = fold_weights(rows->largest + r, rows->total + r, own[r]);
  UNROLL for (int step = 0; step < DEPTH / 16; ++step) {
    float block[8] = {0}, *sums = rows->sums + 8 * step;
    add_values(weights, values, step, block);
    UNROLL for (int i = 0; i < 8; ++i) sums[i] = fold_sum(sums[i], block[i], factors[i / 2 % 2]);
  }
}

// `rows` then has all the spans if this is the last, and otherwise nothing.
INLINE void fold_span(Rows* rows, bool is_first, bool is_last, Spans* spans) {
  float2 factors[2];
  UNROLL for (int r = 0; r < 2; ++r) {
    factors[r] = fold_weights(spans->largest + r, spans->total + r, (float2)(rows->largest[r], rows->total[r]));
    rows->largest[r] = is_last ? spans->largest[r] : NO_SCORE;
    rows->total[r] = is_last ? spans->total[r] / 4 : 0;  // a lane's share
  }
  if (!is_first) {
    UNROLL for (int i = 0; i < DEPTH / 2; ++i) {
      rows->sums[i] = fold_sum(spans->sums[i], rows->sums[i], factors[i / 2 % 2]);
    }
  }
  if (is_last) return;
  UNROLL for (int i = 0; i < DEPTH / 2; ++i) spans->sums[i] = rows->sums[i], rows->sums[i] = 0;
}

KERNEL attend_to_wide_spans(ATTENTION_PARAMETERS) {
  local uint4 shared[2 * KEYS * PADDED_ROW_BYTES / 16];
  const uint keys = SHARED(shared), values = keys + KEYS * PADDED_ROW_BYTES;
  const Attention a = ATTENTION_ARGUMENTS;
  const int kv_head = kv_head_of(&a, get_group_id(0));
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  const int first_row = tile.first_row + get_local_id(0) / 32 * 16;
  stage_block(&a, &tile, kv_head, tile.first_key & -KEYS, false, keys);
  uint4 q[DEPTH / 16];
  load_query_fragments(&a, &tile, kv_head, first_row, 16, q);
  Rows rows;
  begin_rows(&a, &tile, first_row, &rows);
  Spans spans;
  UNROLL for (int r = 0; r < 2; ++r) spans.largest[r] = NO_SCORE, spans.total[r] = 0;
  NO_UNROLL for (int first = tile.first_key & -KEYS; first < tile.end_key; first += KEYS) {
    await_copies();
    sync_team(1, GROUP);
    stage_block(&a, &tile, kv_head, first, true, values);
    float scores[KEYS / 2] = {0};
    UNROLL for (int step = 0; step < DEPTH / 16; ++step) add_scores(q[step], keys, 2 * step, scores);
    await_copies();
    sync_team(1, GROUP);
    const bool is_last = first + KEYS >= tile.end_key;
    if (!is_last) stage_block(&a, &tile, kv_head, first + KEYS, false, keys);
    uint4 weights[KEYS / 16];
    float2 own[2];
    weigh_alone(scores, first, scale_of(&a, &tile), &rows, weights, own);
    fold_block(weights, own, values, &rows);
    if (is_last || (first + KEYS) % SPAN_KEYS == 0) {
      fold_span(&rows, (first & -SPAN_KEYS) <= tile.first_key, is_last, &spans);
    }
  }
  store_rows(&a, &tile, kv_head, first_row, &rows);
}
