// Attention for narrow tiles on tensor cores, as a function that any kernel can call from its first TEAM work-items.
//
// Reading the cache is all that takes time, so keys and values go straight into registers, a page at a time for each
// warp. Scores are queries times keys. The output is summed transposed, as values times weights, which halves its
// registers: the 8 rows are then the narrow side. Sums do not care for the order of their terms, so each lane takes
// the channels and keys that it can load fastest.
//
// Registers hold 128 channels. A larger head is cut into SLICES of that many, each for one warp of a squad that takes
// the same pages and adds up its scores. A build for such heads can serve several sizes.
//
// From a cache of fp8, a lane loads whole chunks of keys too. They wait in half of their registers until they are used.
#include "attention_ptx.cl"

#ifndef TEAM_SYNC
#define TEAM_SYNC() sync_team(1, TEAM)
#endif
// Whether the caller brings a tile's settled keys and values itself.
#ifndef SKIPS_SETTLED
#define SKIPS_SETTLED 0
#endif
#define TEAM_WARPS (TEAM / 32)
#define IS_SLICED (LARGEST_HEAD > 128)
#define SLICES (IS_SLICED ? HEAD / 128 : 1)
#define OWN_CHUNKS (IS_SLICED ? 16 : LARGEST_HEAD / 8)
#define SLICE_QUADS (2 * OWN_CHUNKS)
#define TEAM_KEYS (TEAM_WARPS / SLICES * PAGE_TOKENS)
#define KEY_QUADS ((OWN_CHUNKS + 3) / 4)   // a lane's registers for one key, in fours
#define VALUE_RUNS ((OWN_CHUNKS + 7) / 8)  // a lane's chunks of one value
#define MERGE_BATCH 16                     // splits whose loads are in flight together
#define FIRST_SQUAD_BARRIER 4

typedef struct {
  union {
    uint4 queries[KEY_QUADS][32];
    float4 partials[NARROW_ROWS][SLICE_QUADS + 1];
  } warps[TEAM_WARPS];
#if IS_SLICED
  float4 scores[2][TEAM];  // each warp's share, for its even and odd pages
#endif
  int is_last;
} DecodeShared;

// A lane's part of a page, and of the output so far.
typedef struct {
  uint4 keys[2][KEY_QUADS];
  uint4 values[4][VALUE_RUNS];  // of keys lane % 4 + 4 * i, chunk lane / 4 of each eight
  float sums[VALUE_RUNS][4][4];
  float largest, total;  // of row lane / 4; the total is this lane's share
} DecodeLane;

INLINE int own_slice(const Attention* a) { return IS_SLICED ? (uint)get_local_id(0) / 32 % SLICES : 0; }

// To save registers, each lane keeps its queries in local memory, 32 apart.
INLINE void load_queries(const Attention* a, int kv_head, int row, local uint4* q) {
  const int own = lane_index() % 4;
  const ulong start = query_index(a, kv_head, row) + 128 * own_slice(a) + own * (READS_FP8 ? 8 : 2);
  uint words[4 * KEY_QUADS];
  UNROLL for (int i = 0; i < 4 * KEY_QUADS; ++i) {
    const int chunk = READS_FP8 ? i / 4 * 4 + own : i, channel = READS_FP8 ? i / 4 * 32 + i % 4 * 2 : 8 * i;
    words[i] = chunk < OWN_CHUNKS ? query_pair(a, start + channel) : 0;
  }
  UNROLL for (int i = 0; i < 4 * KEY_QUADS; i += 4) {
    q[8 * i] = (uint4)(words[i], words[i + 2], words[i + 1], words[i + 3]);
  }
}

// Columns 2t and 2t + 1 of the scores are keys t and t + 4, to match the values that lane t holds.
INLINE void load_keys(const Attention* a, global const ushort* page, DecodeLane* lane) {
  const int column = lane_index() / 4, key = column / 2 + column % 2 * 4;
  const int first = 16 * CHUNK_STRIDE * own_slice(a) + key * 8 + lane_index() % 4 * (READS_FP8 ? CHUNK_STRIDE : 2);
  global const ushort* own = as_base(page + CACHED(first));
  UNROLL for (int eight = 0; eight < 2; ++eight) {
    UNROLL for (int quad = 0; quad < KEY_QUADS; ++quad) {
      global const ushort* from = own + CACHED(block_index(8 * eight, 32 * quad, WIDTH));
      if (READS_FP8) {
        lane->keys[eight][quad].lo = quad * 4 + lane_index() % 4 < OWN_CHUNKS ? load_2_words(from) : 0;
        continue;
      }
      uint words[4];
      UNROLL for (int i = 0; i < 4; ++i) words[i] = quad * 4 + i < OWN_CHUNKS ? load_word(from + CHUNK_STRIDE * i) : 0;
      lane->keys[eight][quad] = (uint4)(words[0], words[1], words[2], words[3]);
    }
  }
}

// Slots from `count` on may hold NaN, so the last real value stands in for them.
INLINE void load_values(const Attention* a, global const ushort* page, int count, DecodeLane* lane) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const int key = min(lane_index() % 4 + 4 * i, count - 1), chunk = lane_index() / 4;
    const int first = VALUE_OFFSET + block_index(key, 128 * own_slice(a) + 8 * chunk, WIDTH);
    global const ushort* own = as_base(page + CACHED(first));
    UNROLL for (int run = 0; run < VALUE_RUNS; ++run) {
      global const ushort* from = own + CACHED(8 * run * CHUNK_STRIDE);
      lane->values[i][run] = 0;
      if (8 * run + chunk < OWN_CHUNKS) lane->values[i][run] = READS_FP8 ? load_2_words(from).xyxy : load_4_words(from);
    }
  }
}

INLINE uint4 as_operand(uint4 loaded) { return READS_FP8 ? widen_cached(PRECISION, loaded.lo) : loaded; }

// The scores of row lane / 4 for keys lane % 4 + 4 * i. The spare lower half of the product holds more channels.
INLINE float4 score_page(local const uint4* q, const DecodeLane* lane) {
  float upper[2][4] = {{0}}, lower[2][4] = {{0}};
  UNROLL for (int quad = 0; quad < KEY_QUADS; ++quad) {
    const uint4 queries = q[32 * quad];
    UNROLL for (int eight = 0; eight < 2; ++eight) {
      const uint4 keys = as_operand(lane->keys[eight][quad]);
      mma(PRECISION, upper[eight], queries, keys.xy);
      mma(PRECISION, lower[eight], queries, keys.zw);
    }
  }
  return (float4)(upper[0][0], upper[0][1], upper[1][0], upper[1][1]) +
         (float4)(lower[0][2], lower[0][3], lower[1][2], lower[1][3]);
}

// A warp that is a page ahead writes to the other buffer, so one barrier is enough.
INLINE float4 sum_over_squad(const Attention* a, float4 scores, int key, local DecodeShared* shared) {
#if IS_SLICED
  local float4* shares = shared->scores[(uint)key / TEAM_KEYS % 2] + get_local_id(0);
  *shares = scores;
  sync_team(FIRST_SQUAD_BARRIER + (uint)get_local_id(0) / 32 / SLICES, 32 * SLICES);
  scores = 0;
  for (int slice = 0; slice < SLICES; ++slice) scores += shares[32 * (slice - own_slice(a))];
#endif
  return scores;
}

INLINE void add_value_pair(float sums[4], uint4 pairs, uint2 weights, float2 rescale) {
  sums[0] *= rescale.x, sums[1] *= rescale.y, sums[2] *= rescale.x, sums[3] *= rescale.y;
  const uint4 transposed = (uint4)(join_halves(pairs.x, pairs.y, false), join_halves(pairs.x, pairs.y, true),
                                   join_halves(pairs.z, pairs.w, false), join_halves(pairs.z, pairs.w, true));
  mma(PRECISION, sums, transposed, weights);
}

// The lane's row sees the page's keys from `start` to `end`.
INLINE void add_page(float4 scores, int start, int end, DecodeLane* lane) {
  const int4 keys = lane_index() % 4 + (int4)(0, 4, 8, 12);
  scores = select((float4)(-INFINITY), scores, keys < end);
  if (HAS_WINDOW) scores = select((float4)(-INFINITY), scores, keys >= start);
  float peak = fmax(fmax(fmax(scores.x, scores.y), fmax(scores.z, scores.w)), lane->largest);
  peak = fmax(peak, shuffle_xor(peak, 1));
  peak = fmax(peak, shuffle_xor(peak, 2));
  const float own = fast_exp2(lane->largest - peak);
  const float4 w = (float4)(fast_exp2(scores.x - peak), fast_exp2(scores.y - peak), fast_exp2(scores.z - peak),
                            fast_exp2(scores.w - peak));
  lane->largest = peak;
  lane->total = lane->total * own + ((w.x + w.y) + (w.z + w.w));

  const int first = lane_index() % 4 * 8;  // a lane of row 2 * (lane % 4), whose sums this lane holds
  const float2 rescale = as_float2((uint2)(shuffle_from(as_uint(own), first), shuffle_from(as_uint(own), first + 4)));
  const uint2 weights = pack4(PRECISION, w);
  UNROLL for (int run = 0; run < VALUE_RUNS; ++run) {
    const uint4 a = as_operand(lane->values[0][run]), b = as_operand(lane->values[1][run]);
    const uint4 c = as_operand(lane->values[2][run]), d = as_operand(lane->values[3][run]);
    add_value_pair(lane->sums[run][0], (uint4)(a.x, b.x, c.x, d.x), weights, rescale);
    add_value_pair(lane->sums[run][1], (uint4)(a.y, b.y, c.y, d.y), weights, rescale);
    add_value_pair(lane->sums[run][2], (uint4)(a.z, b.z, c.z, d.z), weights, rescale);
    add_value_pair(lane->sums[run][3], (uint4)(a.w, b.w, c.w, d.w), weights, rescale);
  }
}

INLINE int page_of(const Attention* a, const AttentionTile* tile, int key) {
  return a->pages[tile->first_page + (uint)min(key, tile->end_key - 1) / PAGE_TOKENS];
}

// Starts this warp's next page on its way to the second-level cache; past the tile's end, that is its first of the
// work-group's next item. The persistent kernel needs this: its ring leaves little first-level cache for loads to
// wait in, and no other work-group fills the gap between its items.
INLINE void prefetch_page(const Attention* a, AttentionTile tile, int item, int key) {
#if TIER == TIER_WGMMA
  if (SKIPS_SETTLED || own_slice(a) != 0) return;
  if (key >= tile.end_key) {
    item += get_num_groups(0);
    if (item >= a->items) return;
    const int own = (key - tile.first_key) % TEAM_KEYS;
    tile = a->tiles[tile_of(a, item)];
    key = tile.first_key + own;
    if (key >= tile.end_key) return;
  }
  global const ushort* page = cached_page(a, page_of(a, &tile, key), kv_head_of(a, item));
  if (lane_index() == 0) prefetch_bulk(page, CACHED(4 * PAGE_TOKENS * WIDTH));
#endif
}

INLINE local uint4* own_queries(local DecodeShared* shared) {
  return &shared->warps[get_local_id(0) / 32].queries[0][lane_index()];
}

// Past the tile's last row, that one stands in.
INLINE int lane_row(const AttentionTile* tile) { return min(tile->first_row + lane_index() / 4, tile->end_row - 1); }

// Begins an item, with the pages that the team loads itself.
INLINE void attend_to_pages(const Attention* a, const AttentionTile* tile, int item, local DecodeShared* shared,
                            DecodeLane* lane) {
  local uint4* q = own_queries(shared);
  lane->largest = NO_SCORE, lane->total = 0;
  UNROLL for (int i = 0; i < 16 * VALUE_RUNS; ++i) lane->sums[i / 16][i / 4 % 4][i % 4] = 0;
  const int step = TEAM_KEYS, kv_head = kv_head_of(a, item);
  int key = (SKIPS_SETTLED ? tile->end_settled : tile->first_key) + warp_index() / SLICES * PAGE_TOKENS;
  const int row = lane_row(tile), row_start = start_of_keys(a, tile, row), row_end = end_of_keys(a, tile, row);
  if (key >= tile->end_key) {
    if (SKIPS_SETTLED) load_queries(a, kv_head, row, q);
    return;
  }
  global const ushort* page = cached_page(a, page_of(a, tile, key), kv_head);
  int next = page_of(a, tile, key + step);
  load_keys(a, page, lane);
  load_values(a, page, tile->end_key - key, lane);
  prefetch_page(a, *tile, item, key + step);
  load_queries(a, kv_head, row, q);
  NO_UNROLL for (; key + step < tile->end_key; key += step) {
    page = cached_page(a, next, kv_head);
    next = page_of(a, tile, key + 2 * step);
    const float4 scores = score_page(q, lane) * scale_of(a, tile);
    load_keys(a, page, lane);
    add_page(sum_over_squad(a, scores, key, shared), row_start - key, row_end - key, lane);
    load_values(a, page, tile->end_key - key - step, lane);
    prefetch_page(a, *tile, item, key + 2 * step);
  }
  const float4 scores = score_page(q, lane) * scale_of(a, tile);
  add_page(sum_over_squad(a, scores, key, shared), row_start - key, row_end - key, lane);
}

INLINE void share_lane(const DecodeLane* lane, local DecodeShared* shared) {
  const int warp = get_local_id(0) / 32, across = lane_index() / 4, along = lane_index() % 4;
  float total = lane->total + shuffle_xor(lane->total, 1);
  total += shuffle_xor(total, 2);
  if (along == 0) shared->warps[warp].partials[across][SLICE_QUADS].xy = (float2)(lane->largest, total);
  UNROLL for (int run = 0; run < VALUE_RUNS; ++run) {
    if (8 * run + across >= OWN_CHUNKS) continue;
    UNROLL for (int i = 0; i < 4; ++i) {
      const int row = i % 2, quad = i / 2;
      const float *low = lane->sums[run][2 * quad], *high = lane->sums[run][2 * quad + 1];
      shared->warps[warp].partials[2 * along + row][2 * (8 * run + across) + quad] =
          (float4)(low[row], low[row + 2], high[row], high[row + 2]);
    }
  }
}

INLINE Partial merge_warps(const Attention* a, local const DecodeShared* shared, int row, int quad) {
  const int slice = IS_SLICED ? quad / SLICE_QUADS : 0;
  Partial merged = no_partial();
  UNROLL for (int squad = 0; squad < TEAM_WARPS / SLICES; ++squad) {
    merged.largest = fmax(merged.largest, shared->warps[squad * SLICES].partials[row][SLICE_QUADS].x);
  }
  UNROLL for (int squad = 0; squad < TEAM_WARPS / SLICES; ++squad) {
    local const float4* partial = shared->warps[squad * SLICES + slice].partials[row];
    add_partial(&merged, partial[quad - slice * SLICE_QUADS], partial[SLICE_QUADS].xy);
  }
  return merged;
}

INLINE Partial merge_published(const Attention* a, const AttentionTile* tile, int kv_head, int row, int quad) {
  Partial merged = no_partial();
  NO_UNROLL for (int first = 0; first < tile->splits; first += MERGE_BATCH) {
    float4 sums[MERGE_BATCH];
    float2 weights[MERGE_BATCH];
    UNROLL for (int i = 0; i < MERGE_BATCH; ++i) {
      sums[i] = 0, weights[i] = (float2)(NO_SCORE, 0);
      if (first + i >= tile->splits) continue;
      global const float* partial = partial_of(a, tile->first_split + first + i, kv_head, row);
      sums[i] = as_float4(load_4_words(partial + 4 * quad)), weights[i] = as_float2(load_2_words(partial + WIDTH));
    }
    float peak = merged.largest;
    UNROLL for (int i = 0; i < MERGE_BATCH; ++i) peak = fmax(peak, weights[i].x);
    raise_partial(&merged, peak);
    UNROLL for (int i = 0; i < MERGE_BATCH; ++i) add_partial(&merged, sums[i], weights[i]);
  }
  return merged;
}

// Merges the warps' results, and then the splits if this is the last of them. `shared` is free after a TEAM_SYNC.
INLINE void end_item(const Attention* a, AttentionTile tile, int item, local DecodeShared* shared,
                     const DecodeLane* lane) {
  const int index = tile_of(a, item), kv_head = kv_head_of(a, item);
  share_lane(lane, shared);
  TEAM_SYNC();

  const int quads = (tile.end_row - tile.first_row) * 2 * CHUNKS;
  NO_UNROLL for (int i = get_local_id(0); i < quads; i += TEAM) {
    const int row = i / (2 * CHUNKS), quad = i % (2 * CHUNKS);
    store_partial(a, &tile, index, kv_head, row, quad, merge_warps(a, shared, row, quad));
  }
  if (tile.splits == 1) return;
  TEAM_SYNC();
  if (get_local_id(0) == 0) {
    shared->is_last = arrive_last(a->counters + tile.first_split * a->kv_heads + kv_head, tile.splits);
  }
  TEAM_SYNC();
  if (!shared->is_last) return;
  NO_UNROLL for (int i = get_local_id(0); i < quads; i += TEAM) {
    const int row = i / (2 * CHUNKS), quad = i % (2 * CHUNKS);
    store_output(a, kv_head, tile.first_row + row, quad, merge_published(a, &tile, kv_head, row, quad));
  }
}
