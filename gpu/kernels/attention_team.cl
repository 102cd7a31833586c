// Flash attention in plain OpenCL C, for tiles of ROWS rows: NARROW_ROWS when decoding, more otherwise. It takes a team
// of TEAM work-items (team.cl), so the persistent kernel can run it too.
//
// Keys come in blocks of TEAM. For scores, a work-item has one key and all rows; for values, it has 8 channels of
// 8 rows. Either way it reads 8 elements at a time straight from memory, and uses each at least 8 times.
#include "attention.cl"
#include "team.cl"

#define PARTS (TEAM / ROWS)                     // work-items that share a row's softmax
#define KEY_LANES (TEAM / (CHUNKS * ROWS / 8))  // and those that share 8 channels of 8 rows
#define SCORE_STRIDE (ROWS + 4)                  // padded, to spread a column over the banks
#define MOST_CHUNKS ((LARGEST_HEAD + 7) / 8)
#if MOST_CHUNKS * ROWS / 8 > TEAM || PARTS < 1
#error "this device's work-groups are too small for this head size"
#endif

typedef struct {
  float8 queries[MOST_CHUNKS][ROWS];
  float4 scores[TEAM * SCORE_STRIDE / 4];  // [key][row]; at the end, each work-item's sums
  ulong keys[TEAM];
  float folded[PARTS][ROWS];
  float rescale[ROWS], largest[ROWS];
} AttentionMemory;

INLINE float8 load_chunk(const Attention* a, int type, global const void* from, ulong index, int chunk) {
  if (PAGED && IS_FP8(type)) {  // a cached head is padded to whole chunks, with any bytes
    return select(load_fp8(from, index), (float8)(0), chunk * 8 + (int8)(0, 1, 2, 3, 4, 5, 6, 7) >= HEAD);
  }
  if (!RAGGED_HEAD) return load8(type, from, index);
  float values[8];
  for (int i = 0; i < 8; ++i) values[i] = chunk * 8 + i < HEAD ? load1(type, from, index + i) : 0;
  return vload8(0, values);
}

INLINE float8 load_rounded(const Attention* a, int type, global const void* from, ulong index, int chunk) {
  const float8 x = load_chunk(a, type, from, index, chunk);
  return type == PRECISION ? x : (float8)(round4_to(PRECISION, x.lo), round4_to(PRECISION, x.hi));
}

// The cache is read as it is.
INLINE float8 load_key_or_value(const Attention* a, int type, global const void* from, ulong key, int chunk) {
  const ulong index = key + chunk * CHUNK_STRIDE;
  return PAGED ? load_chunk(a, type, from, index, chunk) : load_rounded(a, type, from, index, chunk);
}

INLINE void load_queries(const Attention* a, const AttentionTile* tile, int kv_head, local AttentionMemory* shared) {
  for (int i = get_local_id(0); i < ROWS * CHUNKS; i += TEAM) {
    const int chunk = i % CHUNKS, row = min(tile->first_row + i / CHUNKS, tile->end_row - 1);
    shared->queries[chunk][i / CHUNKS] = load_rounded(a, Q_TYPE, a->q, query_index(a, kv_head, row) + chunk * 8, chunk);
  }
}

INLINE void score_key(const Attention* a, ulong key, float scale, local AttentionMemory* shared) {
  float sums[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) sums[row] = 0;
#pragma unroll IN_FLIGHT
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    const float8 k = load_key_or_value(a, KEY_TYPE, a->keys, key, chunk);
    UNROLL for (int row = 0; row < ROWS; ++row) {
      const float8 q = shared->queries[chunk][row];
      const float low = mad(q.s3, k.s3, mad(q.s2, k.s2, mad(q.s1, k.s1, mad(q.s0, k.s0, sums[row]))));
      sums[row] = mad(q.s7, k.s7, mad(q.s6, k.s6, mad(q.s5, k.s5, mad(q.s4, k.s4, low))));
    }
  }
  UNROLL for (int i = 0; i < ROWS / 4; ++i) {
    shared->scores[get_local_id(0) * (SCORE_STRIDE / 4) + i] =
        (float4)(sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]) * scale;
  }
}

// Turns a block's scores into weights; its row sees the keys from `start` to `end`. `total` is this work-item's share.
INLINE void weigh_scores(int start, int end, float* largest, float* total, local AttentionMemory* shared) {
  const int row = get_local_id(0) % ROWS, part = get_local_id(0) / ROWS;
  local float* scores = (local float*)shared->scores + row;
  float peak = *largest;
  for (int key = part; key < min(end, TEAM); key += PARTS) {
    if (!HAS_WINDOW || key >= start) peak = fmax(peak, scores[key * SCORE_STRIDE]);
  }
  shared->folded[part][row] = peak;
  TEAM_SYNC();
  for (int i = 0; i < PARTS; ++i) peak = fmax(peak, shared->folded[i][row]);
  const float rescale = exp2(*largest - peak);
  float sum = *total * rescale;
  for (int key = part; key < TEAM; key += PARTS) {
    const float weight = key < end && (!HAS_WINDOW || key >= start) ? exp2(scores[key * SCORE_STRIDE] - peak) : 0;
    scores[key * SCORE_STRIDE] = weight;
    sum += weight;
  }
  if (part == 0) shared->rescale[row] = rescale;
  *largest = peak;
  *total = sum;
}

INLINE void add_values(const Attention* a, int count, float8 sums[8], local const AttentionMemory* shared) {
  const int thread = get_local_id(0), lane = thread % KEY_LANES, chunk = thread / KEY_LANES % CHUNKS;
  const int first_row = thread / (KEY_LANES * CHUNKS) * 8;
  if (first_row >= ROWS) return;
  UNROLL for (int i = 0; i < 8; ++i) sums[i] *= shared->rescale[first_row + i];
#pragma unroll IN_FLIGHT
  for (int key = lane; key < count; key += KEY_LANES) {
    const float8 v = load_key_or_value(a, VALUE_TYPE, a->values, shared->keys[key] + VALUE_OFFSET, chunk);
    UNROLL for (int i = 0; i < 2; ++i) {
      const float4 weights = shared->scores[(key * SCORE_STRIDE + first_row) / 4 + i];
      sums[4 * i] += weights.x * v, sums[4 * i + 1] += weights.y * v;
      sums[4 * i + 2] += weights.z * v, sums[4 * i + 3] += weights.w * v;
    }
  }
}

// Adds up the key lanes' sums for one row of each eight, and writes them out.
INLINE void store_rows(const Attention* a, const AttentionTile* tile, int index, int kv_head, int row_in_eight,
                        local const AttentionMemory* shared) {
  for (int i = get_local_id(0); i < ROWS / 8 * 2 * CHUNKS; i += TEAM) {
    const int quad = i % (2 * CHUNKS), row = i / (2 * CHUNKS) * 8 + row_in_eight;
    if (tile->first_row + row >= tile->end_row) continue;
    Partial partial = {(float4)(0), shared->largest[row], 0};
    for (int lane = 0; lane < KEY_LANES; ++lane) partial.sum += shared->scores[(i / 2 * KEY_LANES + lane) * 2 + i % 2];
    for (int part = 0; part < PARTS; ++part) partial.total += shared->folded[part][row];
    store_partial(a, tile, index, kv_head, row, quad, partial);
  }
}

// Item `item` is one tile for one KV head.
INLINE void attend_to_tile(const Attention* a, int item, local AttentionMemory* shared) {
  const int thread = get_local_id(0), index = tile_of(a, item), kv_head = kv_head_of(a, item);
  const AttentionTile tile = a->tiles[index];
  load_queries(a, &tile, kv_head, shared);

  const int own_row = tile.first_row + thread % ROWS;
  const int row_start = start_of_keys(a, &tile, own_row), row_end = end_of_keys(a, &tile, own_row);
  float largest = NO_SCORE, total = 0;
  float8 sums[8];
  UNROLL for (int i = 0; i < 8; ++i) sums[i] = 0;
  // With blocks at fixed positions, a row's sums do not depend on where its tile begins.
  const int begin = BATCH_INVARIANT && PAGED ? tile.first_key & -TEAM : tile.first_key;
  for (int first = begin; first < tile.end_key; first += TEAM) {
    const ulong key = key_index(a, &tile, kv_head, clamp(first + thread, tile.first_key, tile.end_key - 1));
    TEAM_SYNC();
    shared->keys[thread] = key;
    if (first + thread < tile.end_key) score_key(a, key, scale_of(a, &tile), shared);
    TEAM_SYNC();
    weigh_scores(row_start - first, row_end - first, &largest, &total, shared);
    TEAM_SYNC();
    add_values(a, min(TEAM, tile.end_key - first), sums, shared);
  }

  shared->folded[thread / ROWS][thread % ROWS] = total;
  if (thread < ROWS) shared->largest[thread] = largest;
  NO_UNROLL for (int row = 0; row < min(8, tile.end_row - tile.first_row); ++row) {
    TEAM_SYNC();
    shared->scores[2 * thread] = sums[0].lo, shared->scores[2 * thread + 1] = sums[0].hi;
    UNROLL for (int i = 0; i < 7; ++i) sums[i] = sums[i + 1];  // so that no register is indexed at run time
    TEAM_SYNC();
    store_rows(a, &tile, index, kv_head, row, shared);
  }
}

// Once all splits are stored. Split s of a tile merges its rows s, s + splits and so on.
INLINE void merge_split(const Attention* a, int item) {
  const int index = tile_of(a, item), kv_head = kv_head_of(a, item);
  const AttentionTile tile = a->tiles[index];
  for (int i = get_local_id(0);; i += TEAM) {
    const int quad = i % (2 * CHUNKS), row = index - tile.first_split + i / (2 * CHUNKS) * tile.splits;
    if (tile.first_row + row >= tile.end_row) return;
    Partial merged = no_partial();
#pragma unroll IN_FLIGHT
    for (int split = 0; split < tile.splits; ++split) {
      global const float4* partial = (global const float4*)partial_of(a, tile.first_split + split, kv_head, row);
      const float2 weights = partial[WIDTH / 4].xy;
      raise_partial(&merged, fmax(merged.largest, weights.x));
      add_partial(&merged, partial[quad], weights);
    }
    store_output(a, kv_head, tile.first_row + row, quad, merged);
  }
}
