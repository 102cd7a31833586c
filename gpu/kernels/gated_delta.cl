// Gated DeltaNet in three phases, each a function of an item for a team of TEAM work-items (team.cl).
// - Mix does steps 1 to 3 of op::GatedDelta, for any tokens at once.
// - Recur does step 4 token by token. A head's values are independent, so an item is TEAM_VALUES of them, and their
//   state stays in registers for the whole sequence: a work-item has one value, and one of KEY_PARTS runs of keys.
// - Finish does step 5. Where an item of Recur is a whole head, that does it instead.
#include "activation.cl"
#include "delta_layout.cl"
#include "rows.cl"
#include "team.cl"

#define TEAM_HEADS (TEAM / HEAD_QUADS)  // in Mix and Finish, where a work-item has a quad of one token's head
#define TEAM_VALUES (TEAM / KEY_PARTS)
#define OWN_QUADS (HEAD_QUADS / KEY_PARTS)

// Recur stages a block of tokens in local memory, each as quads of q, of k, of its values and of its gates.
#define BLOCK_TOKENS 8
#define STAGED_QUADS (2 * HEAD_QUADS + TEAM_VALUES / 4 + 1)
#define BLOCK_LOADS ((BLOCK_TOKENS * STAGED_QUADS + TEAM - 1) / TEAM)

typedef struct {
  float4 staged[BLOCK_LOADS * TEAM];
  float recalled[2][TEAM];            // parts of S'k, for even and odd tokens
  float outputs[BLOCK_TOKENS][TEAM];  // parts of S'q
  float cells[TEAM];
} DeltaMemory;

INLINE float sum_of_quad(float4 x) { return (x.x + x.y) + (x.z + x.w); }

INLINE float4 convolve(const Delta* d, int token, int channel) {
  const DeltaToken place = ((global const DeltaToken*)d->at[kDeltaTokens])[token];
  float4 sum = 0.0f;
#pragma unroll 4
  for (int tap = 0; tap < d->taps; tap++) {
    sum += load4(F32, (global const void*)d->at[kDeltaTaps], tap * channels_of(d) + channel) *
           past_input(d, token, place.earlier, place.source, d->taps - 1 - tap, channel);
  }
  return activate(kSilu, sum);
}

INLINE float4 gates_of(const Delta* d, int token, int head) {
  const float2 decay = ((global const float2*)d->at[kDeltaDecays])[head];  // its rate, and the step's bias
  const float step = ((global const float*)d->at[kDeltaA])[token * d->value_heads + head] + decay.y;
  const float b = ((global const float*)d->at[kDeltaB])[token * d->value_heads + head];
  const float log_alpha = -decay.x * (fmax(step, 0.0f) + log1p(exp(-fabs(step))));
  return (float4)(exp(log_alpha), 1 / (1 + exp(-b)), log_alpha, 0);
}

INLINE int mixed_heads(const Delta* d) { return 2 * d->key_heads + d->value_heads; }
INLINE int mix_items(const Delta* d) { return ceil_div(d->tokens * mixed_heads(d), TEAM_HEADS); }

INLINE void mix_heads(const Delta* d, int item, local float* cells) {
  const int index = item * TEAM_HEADS + get_local_id(0) / HEAD_QUADS, within = get_local_id(0) % HEAD_QUADS * 4;
  const int token = index / mixed_heads(d), head = index % mixed_heads(d), value_head = head - 2 * d->key_heads;
  const bool exists = token < d->tokens && within < (value_head < 0 ? d->key_size : d->value_size);
  const int channel = within + (value_head < 0 ? head * d->key_size : first_value(d) + value_head * d->value_size);
  float4 x = 0.0f, gates = 0.0f;
  if (exists && value_head >= 0) gates = gates_of(d, token, value_head);
  if (exists) x = convolve(d, token, channel);
  const float squares = sum_over_lanes(sum_of_quad(x * x), HEAD_QUADS, cells);
  if (value_head < 0) x *= rsqrt((squares + 1e-6f) * (head < d->key_heads ? d->key_size : 1));
  if (!exists) return;
  store4(F32, mixed_row(d, token), channel, x);
  if (value_head >= 0 && within == 0) store4(F32, mixed_row(d, token), channels_of(d) + 4 * value_head, gates);
}

// Each run of HEAD_QUADS work-items has its own token and head.
INLINE void finish_head(const Delta* d, int token, int head, bool exists, local float* cells) {
  const int within = get_local_id(0) % HEAD_QUADS * 4, width = d->value_heads * d->value_size;
  const int column = head * d->value_size + within;
  exists &= within < d->value_size;
  float4 o = 0.0f, z = 0.0f, gain = 0.0f;
  if (exists) {
    o = load4(F32, mixed_row(d, token), first_value(d) + column);
    z = load4(F32, (global const void*)d->at[kDeltaZ], (ulong)token * width + column);
    gain = load4(F32, (global const void*)d->at[kDeltaGain], within);
  }
  o *= rsqrt(sum_over_lanes(sum_of_quad(o * o), HEAD_QUADS, cells) / d->value_size + d->epsilon);
  if (!exists) return;
  store4(d->out_type, (global void*)d->at[kDeltaOut], matrix_index(d->tiled, token, column, width),
         o * gain * activate(kSilu, z));
}

// Mix has read the old tail by now. Rows move only towards the first, so the state may be its own destination.
INLINE void keep_tail(const Delta* d, DeltaSequence sequence, int channel) {
  const int last = sequence.first_token + sequence.tokens - 1;
  NO_UNROLL for (int row = 0; channel < channels_of(d) && row < d->taps - 1; row++) {
    *tail_quad(d, sequence.destination, row, channel) =
        past_input(d, last, sequence.tokens - 1, sequence.source, d->taps - 2 - row, channel);
  }
}

// A work-item's share of the block from token `first`, with zeros past the ends of heads and of the sequence.
INLINE void load_block(const Delta* d, HeadColumns head, int first_column, int first, int end, float4* quads) {
  UNROLL for (int i = 0; i < BLOCK_LOADS; i++) {
    const int index = i * TEAM + get_local_id(0), token = first + index / STAGED_QUADS, quad = index % STAGED_QUADS;
    const bool is_key = quad < 2 * HEAD_QUADS, is_gates = quad == STAGED_QUADS - 1;
    const int within = is_key ? quad % HEAD_QUADS * 4 : first_column + (quad - 2 * HEAD_QUADS) * 4;
    const int column = is_gates ? head.gates : within + (quad < HEAD_QUADS ? head.q : is_key ? head.k : head.v);
    const bool exists = is_gates || within < (is_key ? d->key_size : d->value_size);
    quads[i] = 0.0f;
    if (exists && token < min(end, first + BLOCK_TOKENS)) quads[i] = load4(F32, mixed_row(d, token), column);
  }
}

INLINE float sum_of_parts(local const float* parts) {
  float sum = 0;
  UNROLL for (int part = 0; part < KEY_PARTS; part++) sum += parts[part * TEAM_VALUES + get_local_id(0) % TEAM_VALUES];
  return sum;
}

INLINE void take_token(int token, float4 state[OWN_QUADS], local DeltaMemory* memory) {
  const int thread = get_local_id(0);
  local const float4* staged = memory->staged + token * STAGED_QUADS;
  local const float4 *q = staged + thread / TEAM_VALUES * OWN_QUADS, *k = q + HEAD_QUADS;
  float4 sum = 0.0f;
  UNROLL for (int i = 0; i < OWN_QUADS; i++) sum += state[i] * k[i];
  memory->recalled[token % 2][thread] = sum_of_quad(sum);
  TEAM_SYNC();
  const float alpha = staged[STAGED_QUADS - 1].x, beta = staged[STAGED_QUADS - 1].y;
  const float value = ((local const float*)(staged + 2 * HEAD_QUADS))[thread % TEAM_VALUES];
  const float change = beta * (value - alpha * sum_of_parts(memory->recalled[token % 2]));
  sum = 0.0f;
  UNROLL for (int i = 0; i < OWN_QUADS; i++) {
    state[i] = state[i] * alpha + k[i] * change;
    sum += state[i] * q[i];
  }
  memory->outputs[token][thread] = sum_of_quad(sum);
}

INLINE void advance_values(const Delta* d, DeltaSequence sequence, int head, int first_column,
                           local DeltaMemory* memory) {
  const int thread = get_local_id(0), part = thread / TEAM_VALUES, column = first_column + thread % TEAM_VALUES;
  const int own = part * OWN_QUADS * d->value_size + column, end = sequence.first_token + sequence.tokens;
  const int own_quads = column < d->value_size ? d->key_size / 4 - part * OWN_QUADS : 0;
  const HeadColumns columns = columns_of(d, head);
  const bool is_new = sequence.source == kNoState;
  global const float4* from = state_page(d, is_new ? sequence.destination : sequence.source, head) + own;
  global float4* to = state_page(d, sequence.destination, head) + own;
  float4 ahead[BLOCK_LOADS], state[OWN_QUADS];
  load_block(d, columns, first_column, sequence.first_token, end, ahead);
  UNROLL for (int i = 0; i < OWN_QUADS; i++) state[i] = i < own_quads && !is_new ? from[i * d->value_size] : 0.0f;

  NO_UNROLL for (int first = sequence.first_token; first < end; first += BLOCK_TOKENS) {
    const int count = min(end - first, BLOCK_TOKENS);
    UNROLL for (int i = 0; i < BLOCK_LOADS; i++) memory->staged[i * TEAM + thread] = ahead[i];
    TEAM_SYNC();
    load_block(d, columns, first_column, first + BLOCK_TOKENS, end, ahead);
    NO_UNROLL for (int token = 0; token < count; token++) take_token(token, state, memory);
    TEAM_SYNC();
    for (int token = part; token < count && column < d->value_size; token += KEY_PARTS) {
      mixed_row(d, first + token)[columns.v + column] = sum_of_parts(memory->outputs[token]);
    }
  }
  UNROLL for (int i = 0; i < OWN_QUADS; i++) {
    if (i < own_quads) to[i * d->value_size] = state[i];
  }
}

// The items of values come first, and then those of tails. Sequences that go by chunks have only the second.
INLINE int head_items(const Delta* d) { return ceil_div(d->value_size, TEAM_VALUES); }
INLINE int tail_items(const Delta* d) { return ceil_div(channels_of(d), 4 * TEAM); }
INLINE int value_items(const Delta* d) { return d->stepwise * d->value_heads * head_items(d); }
INLINE int recur_items(const Delta* d) { return value_items(d) + d->sequences * tail_items(d); }

// `memory` is free after a TEAM_SYNC.
INLINE void recur(const Delta* d, int item, local DeltaMemory* memory) {
  global const DeltaSequence* sequences = (global const DeltaSequence*)d->at[kDeltaSequences];
  const int tail = item - value_items(d);
  if (tail >= 0) {
    keep_tail(d, sequences[tail / tail_items(d)], 4 * (tail % tail_items(d) * TEAM + get_local_id(0)));
    return;
  }
  const int head = item / head_items(d) % d->value_heads;
  const DeltaSequence sequence = sequences[item / head_items(d) / d->value_heads];
  advance_values(d, sequence, head, item % head_items(d) * TEAM_VALUES, memory);
  TEAM_SYNC();
  NO_UNROLL for (int first = 0; first < (head_items(d) == 1 ? sequence.tokens : 0); first += TEAM_HEADS) {
    const int token = first + get_local_id(0) / HEAD_QUADS;
    finish_head(d, sequence.first_token + token, head, token < sequence.tokens, memory->cells);
  }
}
