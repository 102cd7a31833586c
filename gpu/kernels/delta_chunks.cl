// The recurrence of Gated DeltaNet in its chunked form, in which a prompt's work is matrix products. They round their
// operands to TYPE; the state stays in f32.
//
// In a chunk, let Q, K and V have a row for each token, and g(i) be the sum of log(alpha) up to token i. With
// D(i, j) = exp(g(i) - g(j)) for j <= i, and S the state before the chunk:
//   T = inverse(I + beta(i) D K K', strictly below the diagonal) beta(j)    P = D Q K', on and below it
//   U = T (V - exp(g) K S), each token's change to the state
//   O = exp(g) Q S + P U                                                    S <- exp(g(last)) S + K' (D(last, i) U)
// T and P need no state, so one launch makes them for all chunks. A second takes each sequence's chunks in turn.
#include "bind.cl"
#include "delta_layout.cl"
#include "local_product.cl"

#if GROUP != 128
#error "this device's work-groups are too small for the chunked recurrence"
#endif

#define CHUNK ((int)kTokensInChunk)
#define VALUES 32                          // of a head, for each work-group
#define KEY_STRIDE (kWidestDeltaHead + 8)  // rows are padded, so that 8 of them lie in different banks
#define STRIDE (CHUNK + 8)
#define KEY_LOADS (2 * CHUNK * HEAD_QUADS / GROUP)
#define WARP ((int)get_local_id(0) / 32)
#define ALIGNED __attribute__((aligned(16)))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

#if TIER == TIER_PORTABLE
#define INTO_REGISTERS NO_UNROLL
#else
#define INTO_REGISTERS UNROLL
#endif

// K above Q, so that the first two warps have K's rows and the others Q's. Tokens past the end have zeros.
typedef struct ALIGNED {
  ushort rows[2 * CHUNK * KEY_STRIDE];
} Keys;

INLINE void load_keys(const Delta* d, HeadColumns head, int first, int end, uint2 quads[KEY_LOADS]) {
  const int quad = get_local_id(0) % HEAD_QUADS, rows = 4 * quad < d->key_size ? end - first - WARP : 0;
  global const float* row = mixed_row(d, first + WARP) + 2 * quad;
  INTO_REGISTERS for (int i = 0; i < KEY_LOADS / 2; i++, row += 4 * mixed_width(d)) {
    quads[i] = 4 * i < rows ? *(global const uint2*)(row + head.k) : 0;
    quads[KEY_LOADS / 2 + i] = 4 * i < rows ? *(global const uint2*)(row + head.q) : 0;
  }
}

INLINE void stage_keys(const uint2 quads[KEY_LOADS], local Keys* keys) {
  INTO_REGISTERS for (int i = 0; i < KEY_LOADS; i++) {
    ((local uint2*)(keys->rows + (4 * i + WARP) * KEY_STRIDE))[get_local_id(0) % HEAD_QUADS] = quads[i];
  }
}

INLINE LocalMatrix matrix(local const ushort* at, int stride, bool is_transposed) {
  const LocalMatrix m = {at, stride, is_transposed};
  return m;
}

INLINE LocalMatrix own_keys(local const Keys* keys) {
  return matrix(keys->rows + 16 * WARP * KEY_STRIDE, KEY_STRIDE, false);
}

// The token of a work-item's ith sum.
INLINE int token_of_sum(int i) { return WARP % 2 * 16 + row_of_sum(i); }

// Each work-item solves for one column of T, by forward substitution.
INLINE void invert(local const float* lower, int column, float beta, global ChunkFactors* to) {
  float x[CHUNK];
  INTO_REGISTERS for (int i = 0; i < CHUNK; i++) {
    x[i] = i == column ? beta : 0;
    INTO_REGISTERS for (int j = 0; j < i; j++) x[i] -= lower[i * CHUNK + j] * x[j];
    store1(TYPE, to->t_above_p, i * CHUNK + column, x[i]);
  }
}

// A work-group for each chunk and value head.
KERNEL factor_chunks(DELTA_PARAMETERS, REGION(chunks), REGION(factors)) {
  local Keys keys;
  local float lower[CHUNK * CHUNK] ALIGNED;
  local float logs[CHUNK], g[CHUNK], beta[CHUNK];
  BIND_DELTA();
  const int thread = get_local_id(0);
  const DeltaChunk chunk = AT(const DeltaChunk, chunks)[get_group_id(0)];
  const HeadColumns head = columns_of(&delta, get_group_id(1));
  global ChunkFactors* to = AT(ChunkFactors, factors) + get_group_id(0) * delta.value_heads + get_group_id(1);
  uint2 quads[KEY_LOADS];
  load_keys(&delta, head, chunk.first_token, chunk.end_token, quads);
  if (thread < CHUNK) {
    const int token = chunk.first_token + thread;
    const float4 gates = token < chunk.end_token ? load4(F32, mixed_row(&delta, token), head.gates) : 0.0f;
    // A lower bound leaves alpha as good as zero, and keeps differences of g accurate.
    beta[thread] = gates.y, logs[thread] = gates.z < -30 ? -30 : gates.z;
  }
  stage_keys(quads, &keys);
  SYNC();
  if (thread < CHUNK) {
    float sum = 0;
    for (int i = 0; i <= thread; i++) sum += logs[i];
    to->g[thread] = g[thread] = sum;
  }
  float sums[16] = {0};
  add_product(sums, own_keys(&keys), matrix(keys.rows, KEY_STRIDE, true), kWidestDeltaHead);
  SYNC();
  INTO_REGISTERS for (int i = 0; i < 16; i++) {
    const int row = token_of_sum(i), column = column_of_sum(i);
    const float decayed = column <= row ? sums[i] * native_exp(g[row] - g[column]) : 0;
    if (WARP < 2) {
      lower[row * CHUNK + column] = beta[row] * decayed;
    } else {
      store1(TYPE, to->t_above_p, (CHUNK + row) * CHUNK + column, decayed);
    }
  }
  SYNC();
  if (thread < CHUNK) invert(lower, thread, beta[thread], to);
}

typedef struct {
  Keys keys;
  ushort t_above_p[2 * CHUNK * STRIDE];
  ushort state[kWidestDeltaHead * STRIDE];
  ushort errors[CHUNK * STRIDE];
  ushort changes[CHUNK * STRIDE];
  ushort decayed_changes[CHUNK * STRIDE];
} ChunkMemory;

// A work-item's share of a chunk, which it loads while the chunk before is multiplied.
typedef struct {
  uint2 keys[KEY_LOADS];
  uint4 t_above_p[2];
  float2 values[8];  // as its sums lie, in the warps that have K
  float3 g;          // of its two rows, and of the chunk's last token
} ChunkLoads;

// The values of one head that a work-group has, for one sequence.
typedef struct {
  HeadColumns head;
  int first_value;
  int end_token;
} Strip;

// Of a work-item's ith sum, in the chunk from token `first`.
INLINE bool has_pair(const Delta* d, Strip strip, int first, int i) {
  return token_of_sum(i) < strip.end_token - first && column_of_sum(i) < d->value_size - strip.first_value;
}

INLINE global float2* pair_at(const Delta* d, Strip strip, int first, int i) {
  global float* row = mixed_row(d, first + token_of_sum(i)) + (strip.head.v + strip.first_value + column_of_sum(0));
  return (global float2*)row + i / 4 * 4;
}

INLINE void load_chunk(const Delta* d, Strip strip, int first, global const ChunkFactors* factors, ChunkLoads* loads) {
  load_keys(d, strip.head, first, strip.end_token, loads->keys);
  UNROLL for (int i = 0; i < 2; i++) {
    loads->t_above_p[i] = ((global const uint4*)factors->t_above_p)[i * GROUP + get_local_id(0)];
  }
  INTO_REGISTERS for (int i = 0; i < 16; i += 2) {
    loads->values[i / 2] = WARP < 2 && has_pair(d, strip, first, i) ? *pair_at(d, strip, first, i) : 0.0f;
  }
  loads->g = (float3)(factors->g[token_of_sum(0)], factors->g[token_of_sum(2)], factors->g[CHUNK - 1]);
}

// A warp holds 32 keys of the state, as two products' sums. It stores them if there is a `to`, and otherwise loads
// them: zeros, if there is no `from` either.
INLINE void move_state(const Delta* d, Strip strip, global const float* from, global float* to, float state[32]) {
  INTO_REGISTERS for (int i = 0; i < 32; i++) {
    const int key = 32 * WARP + i / 16 * 16 + row_of_sum(i), value = strip.first_value + column_of_sum(i % 16);
    const int at = (key / 4 * d->value_size + value) * 4 + key % 4;
    const bool exists = key < d->key_size && value < d->value_size;
    if (to == 0) state[i] = from != 0 && exists ? from[at] : 0;
    if (to != 0 && exists) to[at] = state[i];
  }
}

INLINE void stage_chunk(const ChunkLoads* loads, const float state[32], local ChunkMemory* memory) {
  stage_keys(loads->keys, &memory->keys);
  UNROLL for (int i = 0; i < 2; i++) {
    const int index = i * GROUP + get_local_id(0);
    ((local uint4*)(memory->t_above_p + index / 4 * STRIDE))[index % 4] = loads->t_above_p[i];
    store_sums(state + 16 * i, 1.0f, memory->state + (32 * WARP + 16 * i) * STRIDE, STRIDE);
  }
}

// A work-group for each strip of VALUES, value head and sequence. `first_chunks` has each sequence's.
KERNEL advance_by_chunks(DELTA_PARAMETERS, REGION(first_chunks), REGION(factors)) {
  local ChunkMemory memory;
  BIND_DELTA();
  const Delta* d = &delta;
  const int head = get_group_id(1), own_rows = WARP % 2 * 16 * STRIDE;
  const DeltaSequence sequence = AT(const DeltaSequence, sequences)[d->stepwise + get_group_id(2)];
  const Strip strip = {columns_of(d, head), get_group_id(0) * VALUES, sequence.first_token + sequence.tokens};
  global const ChunkFactors* factors =
      AT(const ChunkFactors, factors) + AT(const int, first_chunks)[get_group_id(2)] * d->value_heads + head;
  const LocalMatrix own_factors = matrix(memory.t_above_p + 16 * WARP * STRIDE, STRIDE, false);
  ChunkLoads loads;
  load_chunk(d, strip, sequence.first_token, factors, &loads);
  float state[32];
  move_state(d, strip, sequence.source == kNoState ? 0 : (global float*)state_page(d, sequence.source, head), 0, state);

  NO_UNROLL for (int first = sequence.first_token; first < strip.end_token; first += CHUNK) {
    SYNC();
    stage_chunk(&loads, state, &memory);
    const float3 g = loads.g;
    float2 values[8];
    INTO_REGISTERS for (int i = 0; i < 8; i++) values[i] = loads.values[i];
    factors += d->value_heads;
    if (first + CHUNK < strip.end_token) load_chunk(d, strip, first + CHUNK, factors, &loads);
    SYNC();
    float sums[16] = {0};
    add_product(sums, own_keys(&memory.keys), matrix(memory.state, STRIDE, false), kWidestDeltaHead);
    const float2 decays = native_exp(g.xy);
    INTO_REGISTERS for (int i = 0; i < 16; i++) {
      sums[i] *= i / 2 % 2 ? decays.y : decays.x;
      if (WARP < 2) sums[i] = (i % 2 ? values[i / 2].y : values[i / 2].x) - sums[i];
    }
    if (WARP < 2) store_sums(sums, 1.0f, memory.errors + own_rows, STRIDE);
    SYNC();
    if (WARP < 2) {
      float changes[16] = {0};
      add_product(changes, own_factors, matrix(memory.errors, STRIDE, false), CHUNK);
      store_sums(changes, 1.0f, memory.changes + own_rows, STRIDE);
      store_sums(changes, native_exp(g.z - g.xy), memory.decayed_changes + own_rows, STRIDE);
    }
    SYNC();
    if (WARP >= 2) {
      add_product(sums, own_factors, matrix(memory.changes, STRIDE, false), CHUNK);
      INTO_REGISTERS for (int i = 0; i < 16; i += 2) {
        if (has_pair(d, strip, first, i)) *pair_at(d, strip, first, i) = (float2)(sums[i], sums[i + 1]);
      }
    }
    const float decay = native_exp(g.z);
    INTO_REGISTERS for (int i = 0; i < 32; i++) state[i] *= decay;
    UNROLL for (int i = 0; i < 2; i++) {
      add_product(state + 16 * i, matrix(memory.keys.rows + 32 * WARP + 16 * i, KEY_STRIDE, true),
                  matrix(memory.decayed_changes, STRIDE, false), CHUNK);
    }
  }
  move_state(d, strip, 0, (global float*)state_page(d, sequence.destination, head), state);
}
