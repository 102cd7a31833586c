// What the attention kernels of every tier share.
//
// The host defines PAGED (whether keys and values are in the cache, or dense like queries) and HEAD (the head size).
// A build of attention_team.cl can serve several sizes, up to LARGEST_HEAD, and then has no HEAD. RAGGED_HEAD says
// that the size is no multiple of 8.
//
// A row is one query head of one token. The rows of a KV head are numbered token * group + head, so that the query
// heads that share its keys share a tile too.
#include "activation.cl"
#include "cache_layout.cl"
#include "rows.cl"

#ifndef HEAD
#define HEAD (a->head_size)
#endif
#define CHUNKS ((HEAD + 7) / 8)  // runs of 8 channels
#define WIDTH (8 * CHUNKS)
#define NARROW_ROWS ((int)kRowsInNarrowTile)  // in the tiles whose keys may be split over work-groups

typedef struct {
  global const void *q, *keys, *values;  // in the cache, the last two are both the layer
  global const int* pages;
  global const AttentionTile* tiles;
  global void* out;
  global float* partials;
  global uint* counters;
  int kv_heads, group;
  int items;    // tiles * kv_heads
  float scale;  // to base 2
  int form;     // two bits for each of the macros below
  int head_size;
  global const float* sinks;  // a score for each head, to base 2
  global const void* gate;    // dense, like queries
} Attention;

// The host defines these too, except for a CPU, whose compiler is so slow that one build had better serve all.
#ifndef PRECISION
#define PRECISION (a->form & 3)
#define Q_TYPE (a->form >> 2 & 3)
#define KEY_TYPE (a->form >> 4 & 3)
#define VALUE_TYPE (a->form >> 6 & 3)
#define OUT_TYPE (a->form >> 8 & 3)
#define TILED (a->form >> 10 & 3)
#define GATE_TYPE (a->form >> 12 & 3)
#define HAS_GATE (a->form >> 14 & 3)
#define HAS_SINKS (a->form >> 16)
#define HAS_WINDOW PAGED
#define HAS_SCALES PAGED
#define KV_HEADS kv_heads
#define HEAD_GROUP group
#endif
#define ATTENTION_PARAMETERS                                                                            \
  REGION(q), REGION(keys), REGION(values), REGION(pages), REGION(tiles), REGION(out), REGION(partials), \
      REGION(counters), int kv_heads, int group, int items, float scale, int form, int head_size, REGION(sinks), \
      REGION(gate)
#define ATTENTION_ARGUMENTS                                                                                      \
  {AT(const void, q), AT(const void, keys), AT(const void, values), AT(const int, pages),                        \
   AT(const AttentionTile, tiles), AT(void, out), AT(float, partials), AT(uint, counters), KV_HEADS, HEAD_GROUP, \
   items, scale, form, head_size, AT(const float, sinks), AT(const void, gate)}

// Below any score, yet finite after scaling, so that a row with no keys so far yields no NaN.
#define NO_SCORE (-1e30f)

INLINE int tile_of(const Attention* a, int item) { return (uint)item / (uint)a->kv_heads; }
INLINE int kv_head_of(const Attention* a, int item) { return (uint)item % (uint)a->kv_heads; }
INLINE int token_of(const Attention* a, int row) { return PAGED ? (uint)row / (uint)a->group : row; }
INLINE int head_of(const Attention* a, int kv_head, int row) {
  return PAGED ? (kv_head - token_of(a, row)) * a->group + row : kv_head;
}
INLINE int end_of_keys(const Attention* a, const AttentionTile* tile, int row) {
  return PAGED ? min(tile->end_key, token_of(a, row) + tile->reach) : tile->end_key;
}
INLINE int start_of_keys(const Attention* a, const AttentionTile* tile, int row) {
  return HAS_WINDOW ? token_of(a, row) + tile->floor : 0;
}
INLINE float scale_of(const Attention* a, const AttentionTile* tile) {
  return HAS_SCALES ? a->scale * tile->scale : a->scale;
}

INLINE ulong query_index(const Attention* a, int kv_head, int row) {
  return ((ulong)token_of(a, row) * (a->kv_heads * a->group) + head_of(a, kv_head, row)) * HEAD;
}

INLINE ulong output_index(const Attention* a, int kv_head, int row, int channel) {
  return matrix_index(TILED, token_of(a, row), head_of(a, kv_head, row) * HEAD + channel,
                      a->kv_heads * a->group * HEAD);
}

// Where a key starts. Its chunks are CHUNK_STRIDE apart, and its value is VALUE_OFFSET further on.
INLINE ulong key_index(const Attention* a, const AttentionTile* tile, int kv_head, int key) {
  if (!PAGED) return ((ulong)key * a->kv_heads + kv_head) * HEAD;
  const int page = a->pages[tile->first_page + (uint)key / PAGE_TOKENS];
  return cache_index(page * PAGE_TOKENS + (uint)key % PAGE_TOKENS, 0, kv_head, 0, a->kv_heads, HEAD);
}
// For kernels that address the cache in pairs of bytes: so many elements, in those.
#define READS_FP8 (PAGED && KEY_TYPE == CACHED_FP8)
#define CACHED(elements) (READS_FP8 ? (elements) / 2 : (elements))
#define CHUNK_STRIDE (PAGED ? 64 : 8)
#define VALUE_OFFSET (PAGED ? PAGE_TOKENS * WIDTH : 0)

// A split's result for a row: its WIDTH channels, not yet divided, then its largest scaled score and total weight.
#define PARTIAL_FLOATS (WIDTH + 4)
INLINE global float* partial_of(const Attention* a, int tile, int kv_head, int row_in_tile) {
  return a->partials + ((tile * a->kv_heads + kv_head) * NARROW_ROWS + row_in_tile) * PARTIAL_FLOATS;
}

// Four channels of such a result.
typedef struct {
  float4 sum;
  float largest, total;
} Partial;

INLINE Partial no_partial(void) {
  const Partial partial = {(float4)(0), NO_SCORE, 0};
  return partial;
}

INLINE void raise_partial(Partial* partial, float largest) {
  const float rescale = exp2(partial->largest - largest);
  partial->sum *= rescale, partial->total *= rescale, partial->largest = largest;
}

// `weights` is the other's largest score, which must not be above this one's, and its total.
INLINE void add_partial(Partial* partial, float4 sum, float2 weights) {
  const float rescale = exp2(weights.x - partial->largest);
  partial->sum += sum * rescale, partial->total += weights.y * rescale;
}

// A sink takes its share of a row's weight once all keys have theirs.
INLINE float with_sink(const Attention* a, int kv_head, int row, float largest, float total) {
  return HAS_SINKS ? total + exp2(a->sinks[head_of(a, kv_head, row)] - largest) : total;
}

INLINE float inverse_of(float total) { return TIER == TIER_PORTABLE ? 1 / total : native_recip(total); }

INLINE float4 gated(const Attention* a, int kv_head, int row, int channel, float4 x) {
  if (!HAS_GATE) return x;
  return times_sigmoid(x, load_columns(RAGGED_HEAD, GATE_TYPE, a->gate, query_index(a, kv_head, row), channel, HEAD));
}

INLINE void store_output(const Attention* a, int kv_head, int row, int quad, Partial whole) {
  const float total = with_sink(a, kv_head, row, whole.largest, whole.total);
  const float4 x = gated(a, kv_head, row, 4 * quad, whole.sum * inverse_of(total));
  if (!RAGGED_HEAD) {
    store4(OUT_TYPE, a->out, output_index(a, kv_head, row, 4 * quad), x);
    return;
  }
  for (int i = 0; i < 4 && 4 * quad + i < HEAD; ++i) {
    store1(OUT_TYPE, a->out, output_index(a, kv_head, row, 4 * quad + i), component(x, i));
  }
}

// Tile `index` has finished these channels of its row `row`.
INLINE void store_partial(const Attention* a, const AttentionTile* tile, int index, int kv_head, int row, int quad,
                          Partial partial) {
  if (tile->splits == 1) {
    store_output(a, kv_head, tile->first_row + row, quad, partial);
    return;
  }
  global float4* to = (global float4*)partial_of(a, index, kv_head, row);
  to[quad] = partial.sum;
  if (quad == 0) to[WIDTH / 4] = (float4)(partial.largest, partial.total, 0, 0);
}
