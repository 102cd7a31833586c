// attention_spans.cl for narrow tiles, as a function for a team of eight warps. A tile is either all of a sequence's
// keys, or a split of one span. Operands go straight from the cache into registers.
#include "attention_spans.cl"

#ifndef TEAM_SYNC
#define TEAM_SYNC() sync_team(1, TEAM)
#endif
#define BLOCK_PAGES (KEYS / PAGE_TOKENS)
#define HEAD_QUAD_COUNT (DEPTH / 4)
#define SPANS_IN_FLIGHT 8

typedef struct {
  float4 blocks[TEAM / 32][NARROW_ROWS][HEAD_QUAD_COUNT + 1];  // each row's sums, then its largest score and total
  int is_last;
} DecodeShared;

// A lane's word of each 8 by 8 block, of a page's keys or of its values.
typedef struct {
  uint words[2][DEPTH / 8];
} HalfPage;

// Slots from `count` on may hold NaN, and read as zeros.
INLINE void load_half_page(global const ushort* from, int count, HalfPage* to) {
  from = as_base(from + 2 * lane_index());
  UNROLL for (int i = 0; i < DEPTH / 4; ++i) {
    const int eight = i / (DEPTH / 8);
    to->words[eight][i % (DEPTH / 8)] = 8 * eight + lane_index() / 4 < count ? load_word(from + 64 * i) : 0;
  }
}

INLINE uint transposed(uint block) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
  return block;
}

INLINE void score_half_page(const uint4 q[DEPTH / 16], const HalfPage* keys, float scores[8]) {
  UNROLL for (int i = 0; i < DEPTH / 8; ++i) {
    const uint* words = keys->words[i % 2] + i / 2 * 2;
    mma(PRECISION, scores + i % 2 * 4, q[i / 2], (uint2)(words[0], words[1]));
  }
}

INLINE void add_half_page(uint4 weights, const HalfPage* values, float sums[DEPTH / 2]) {
  UNROLL for (int i = 0; i < DEPTH / 8; ++i) {
    mma(PRECISION, sums + 4 * i, weights, (uint2)(transposed(values->words[0][i]), transposed(values->words[1][i])));
  }
}

// A block is read as its four pages' keys, and then their values.
typedef struct {
  global const ushort* pages[BLOCK_PAGES];
  int counts[BLOCK_PAGES];
} BlockReads;

// Two reads are on their way to registers, and the two after them to the second-level cache.
INLINE void start_read(const Attention* a, const BlockReads* reads, int nth, HalfPage held[2]) {
  if (nth >= 2 * BLOCK_PAGES) return;
  const int page = nth % BLOCK_PAGES;
  load_half_page(reads->pages[page] + nth / BLOCK_PAGES * VALUE_OFFSET, reads->counts[page], held + nth % 2);
#if TIER == TIER_WGMMA
  const int later = (nth + 2) % BLOCK_PAGES;
  if (nth + 2 < 2 * BLOCK_PAGES && lane_index() == 0 && reads->counts[later] > 0) {
    prefetch_bulk(reads->pages[later] + (nth + 2) / BLOCK_PAGES * VALUE_OFFSET, 2 * VALUE_OFFSET);
  }
#endif
}

INLINE void attend_to_block(const Attention* a, const AttentionTile* tile, int kv_head, int first,
                            local float4 result[NARROW_ROWS][HEAD_QUAD_COUNT + 1]) {
  BlockReads reads;
  UNROLL for (int i = 0; i < BLOCK_PAGES; ++i) {
    const int key = first + i * PAGE_TOKENS;
    const uint seen = clamp(key, tile->first_key, tile->end_key - 1);
    reads.pages[i] = cached_page(a, a->pages[tile->first_page + seen / PAGE_TOKENS], kv_head);
    reads.counts[i] = key < tile->first_key ? 0 : tile->end_key - key;
  }
  uint4 q[DEPTH / 16];
  load_query_fragments(a, tile, kv_head, tile->first_row, NARROW_ROWS, q);
  HalfPage held[2];
  UNROLL for (int i = 0; i < 2; ++i) start_read(a, &reads, i, held);
  float scores[KEYS / 2] = {0};
  UNROLL for (int i = 0; i < BLOCK_PAGES; ++i) {
    score_half_page(q, held + i % 2, scores + 8 * i);
    start_read(a, &reads, i + 2, held);
  }
  Rows rows;
  begin_rows(a, tile, tile->first_row, &rows);
  rows.start[1] = rows.start[0], rows.end[1] = rows.end[0];
  uint4 weights[KEYS / 16];
  float2 own[2];
  weigh_alone(scores, first, scale_of(a, tile), &rows, weights, own);
  UNROLL for (int i = 0; i < BLOCK_PAGES; ++i) {
    add_half_page((uint4)(weights[i].x, 0, weights[i].z, 0), held + i % 2, rows.sums);
    start_read(a, &reads, BLOCK_PAGES + i + 2, held);
  }
  local float2* to = (local float2*)result[lane_index() / 4] + lane_index() % 4;
  UNROLL for (int i = 0; i < DEPTH / 8; ++i) to[4 * i] = (float2)(rows.sums[4 * i], rows.sums[4 * i + 1]);
  if (lane_index() % 4 == 0) to[DEPTH / 2] = own[0];
}

INLINE void fold_partial(Partial* partial, float4 sum, float2 weights) {
  const float2 factors = fold_weights(&partial->largest, &partial->total, weights);
  partial->sum = fma(sum, (float4)factors.y, partial->sum * factors.x);
}

INLINE Partial fold_published(const Attention* a, const AttentionTile* tile, int kv_head, int row, int quad) {
  Partial whole = no_partial();
  NO_UNROLL for (int first = 0; first < tile->splits; first += SPANS_IN_FLIGHT) {
    float4 sums[SPANS_IN_FLIGHT];
    float2 weights[SPANS_IN_FLIGHT];
    UNROLL for (int i = 0; i < SPANS_IN_FLIGHT; ++i) {
      global const float* partial = partial_of(a, tile->first_split + min(first + i, tile->splits - 1), kv_head, row);
      sums[i] = as_float4(load_4_words(partial + 4 * quad)), weights[i] = as_float2(load_2_words(partial + WIDTH));
    }
    UNROLL for (int i = 0; i < SPANS_IN_FLIGHT; ++i) {
      if (first + i < tile->splits) fold_partial(&whole, sums[i], weights[i]);
    }
  }
  return whole;
}

// A work-item folds one quad of one row.
INLINE void attend_to_spans(const Attention* a, int item, local DecodeShared* shared) {
  const int index = tile_of(a, item), kv_head = kv_head_of(a, item);
  const AttentionTile tile = a->tiles[index];
  const int row = get_local_id(0) / HEAD_QUAD_COUNT, quad = get_local_id(0) % HEAD_QUAD_COUNT;
  const bool exists = row < tile.end_row - tile.first_row;
  Partial whole = no_partial();
  NO_UNROLL for (int span = tile.first_key & -SPAN_KEYS; span < tile.end_key; span += SPAN_KEYS) {
    const int first = max(tile.first_key - span, 0) / KEYS, end = ceil_div(min(tile.end_key - span, SPAN_KEYS), KEYS);
    const int warp = warp_index();
    if (warp >= first && warp < end) attend_to_block(a, &tile, kv_head, span + warp * KEYS, shared->blocks[warp]);
    TEAM_SYNC();
    Partial own = no_partial();
    NO_UNROLL for (int block = first; exists && block < end; ++block) {
      fold_partial(&own, shared->blocks[block][row][quad], shared->blocks[block][row][HEAD_QUAD_COUNT].xy);
    }
    fold_partial(&whole, own.sum, (float2)(own.largest, own.total));
    TEAM_SYNC();
  }
  if (exists) store_partial(a, &tile, index, kv_head, row, quad, whole);
  if (tile.splits == 1) return;
  TEAM_SYNC();
  if (get_local_id(0) == 0) {
    shared->is_last = arrive_last(a->counters + tile.first_split * a->kv_heads + kv_head, tile.splits);
  }
  TEAM_SYNC();
  if (shared->is_last && exists) {
    store_output(a, kv_head, tile.first_row + row, quad, fold_published(a, &tile, kv_head, row, quad));
  }
}
