// Step 4 of op::GatedDelta, token by token, for a team of TEAM work-items (team.cl). A head's values are independent,
// so an item is TEAM_VALUES of them, and their state stays in registers for the whole sequence: a work-item has one
// value, and one of KEY_PARTS runs of keys.
#include "delta_layout.cl"
#include "team.cl"

#define TEAM_VALUES (TEAM / KEY_PARTS)
#define OWN_QUADS (HEAD_QUADS / KEY_PARTS)

// It stages a block of tokens in local memory, each as quads of q, of k, of its values and of its gates.
#define BLOCK_TOKENS 8
#define STAGED_QUADS (2 * HEAD_QUADS + TEAM_VALUES / 4 + 1)
#define BLOCK_LOADS ((BLOCK_TOKENS * STAGED_QUADS + TEAM - 1) / TEAM)

typedef struct {
  float4 staged[BLOCK_LOADS * TEAM];
  float recalled[2][TEAM];            // parts of S'k, for even and odd tokens
  float outputs[BLOCK_TOKENS][TEAM];  // parts of S'q
} StepsMemory;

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

INLINE void take_token(int token, float4 state[OWN_QUADS], local StepsMemory* memory) {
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
                           local StepsMemory* memory) {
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

INLINE void advance_by_steps(const Delta* d, int item, local StepsMemory* memory) {
  const int head_items = ceil_div(d->value_size, TEAM_VALUES), head = item / head_items % d->value_heads;
  global const DeltaSequence* sequences = (global const DeltaSequence*)d->at[kDeltaSequences];
  advance_values(d, sequences[item / head_items / d->value_heads], head, item % head_items * TEAM_VALUES, memory);
}
