// Steps 4 and 5 of op::GatedDelta where no sequence has more than kLongestBrief tokens, as in decoding. Moving the
// states then takes all the time. An item is one head of one sequence, for a team of 256 work-items (team.cl).
//
// Two adjacent work-items share a value, and have every other quad of its keys. The team stages several items' tokens
// at once, so that in the tensor-core tiers a warp goes from state to state without waiting for any other.
#include "delta_finish.cl"

#define STAGING_ROUNDS 2
#define BRIEF_TOKENS (STAGING_ROUNDS * TEAM_HEADS)
#define HALF_QUADS (HEAD_QUADS / 2)
#define STATES_AHEAD 1  // on their way to the second-level cache, for each unit; more are slower on an H100

typedef struct {
  float4 q[HEAD_QUADS], k[HEAD_QUADS], v[HEAD_QUADS];  // o replaces v
  float4 gates;
} StagedToken;

typedef struct {
  ulong from, to;  // the first is 0 for a new state
  int tokens;
} StagedItem;

typedef struct {
  StagedToken tokens[BRIEF_TOKENS];  // `longest` for each item
  StagedItem items[BRIEF_TOKENS];
  float cells[TEAM];
} BriefMemory;

INLINE int brief_items(const Delta* d) { return d->sequences * d->value_heads; }

INLINE DeltaSequence sequence_of(const Delta* d, int item) {
  return ((global const DeltaSequence*)d->at[kDeltaSequences])[item / d->value_heads];
}

INLINE void prefetch_state(const Delta* d, ulong state) {
#if TIER == TIER_WGMMA
  if (state != 0) prefetch_bulk((global const void*)state, 4 * d->key_size * d->value_size);
#endif
}

// States depend on nothing in this step, so one work-item may ask for the work-group's first ones at any time.
INLINE void prefetch_first_states(const Delta* d) {
  NO_UNROLL for (int nth = 0, item = get_group_id(0); nth < STATES_AHEAD && item < brief_items(d); nth++) {
    const int source = sequence_of(d, item).source;
    if (source != kNoState) prefetch_state(d, (ulong)state_page(d, source, item % d->value_heads));
    item += get_num_groups(0);
  }
}

// What a work-item needs in order to finish the token that it staged.
typedef struct {
  int token, head;
  bool exists;
  float4 gate;
} Staging;

INLINE Staging stage_token(const Delta* d, int first_item, int place, local BriefMemory* memory) {
  const int nth = place / d->longest, item = first_item + nth * get_num_groups(0), quad = get_local_id(0) % HEAD_QUADS;
  Staging own = {0, item % d->value_heads, nth < BRIEF_TOKENS / d->longest && item < brief_items(d), (float4)0.0f};
  if (!own.exists) return own;
  const DeltaSequence sequence = sequence_of(d, item);
  own.token = sequence.first_token + place % d->longest;
  own.exists = place % d->longest < sequence.tokens;
  if (!own.exists) return own;
  const HeadColumns head = columns_of(d, own.head);
  global const float* row = mixed_row(d, own.token);
  const bool is_key = 4 * quad < d->key_size, is_new = sequence.source == kNoState;
  const float4 q = is_key ? load4(F32, row, head.q + 4 * quad) : 0.0f;
  const float4 k = is_key ? load4(F32, row, head.k + 4 * quad) : 0.0f;
  const float4 v = 4 * quad < d->value_size ? load4(F32, row, head.v + 4 * quad) : 0.0f;
  const float4 gates = load4(F32, row, head.gates);
  const StagedItem staged = {is_new ? 0 : (ulong)state_page(d, sequence.source, own.head),
                             (ulong)state_page(d, sequence.destination, own.head), sequence.tokens};
  own.gate = load_gate(d, own.token, own.head, true);
  local StagedToken* to = memory->tokens + place;
  to->q[quad] = q, to->k[quad] = k, to->v[quad] = v;
  if (quad == 0) to->gates = gates;
  if (quad == 0 && place % d->longest == 0) memory->items[nth] = staged;
  return own;
}

INLINE void take_staged(local StagedToken* token, float4 state[HALF_QUADS], local float* cells) {
  const int odd = get_local_id(0) % 2;
  local float* value = (local float*)token->v + get_local_id(0) / 2;
  const float alpha = token->gates.x, beta = token->gates.y, v = *value;
  float4 sum = 0.0f;
  UNROLL for (int i = 0; i < HALF_QUADS; i++) sum += state[i] * token->k[2 * i + odd];
  const float change = beta * (v - alpha * sum_over_lanes(sum_of_quad(sum), 2, cells));
  sum = 0.0f;
  UNROLL for (int i = 0; i < HALF_QUADS; i++) {
    state[i] = state[i] * alpha + token->k[2 * i + odd] * change;
    sum += state[i] * token->q[2 * i + odd];
  }
  const float o = sum_over_lanes(sum_of_quad(sum), 2, cells);
  if (!odd) *value = o;
}

// Each is used once, and should leave the caches first.
INLINE float4 load_state(global const float4* from) {
#if TIER != TIER_PORTABLE
  return as_float4(load_4_words(from));
#else
  return *from;
#endif
}

INLINE void store_state(global float4* to, float4 quad) {
#if TIER != TIER_PORTABLE
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(to), "f"(quad.x), "f"(quad.y), "f"(quad.z), "f"(quad.w) : "memory");
#else
  *to = quad;
#endif
}

INLINE void advance_state(const Delta* d, int nth, local BriefMemory* memory) {
  const StagedItem item = memory->items[nth];
  const int odd = get_local_id(0) % 2, value = get_local_id(0) / 2, step = 2 * d->value_size;
  const int quads = value < d->value_size ? (d->key_size / 4 - odd + 1) / 2 : 0, own = odd * d->value_size + value;
  float4 state[HALF_QUADS];
  UNROLL for (int i = 0; i < HALF_QUADS; i++) {
    state[i] = i < quads && item.from != 0 ? load_state((global const float4*)item.from + own + i * step) : 0.0f;
  }
  NO_UNROLL for (int i = 0; i < item.tokens; i++) {
    take_staged(memory->tokens + nth * d->longest + i, state, memory->cells);
  }
  UNROLL for (int i = 0; i < HALF_QUADS; i++) {
    if (i < quads) store_state((global float4*)item.to + own + i * step, state[i]);
  }
}

// Takes the work-group's items from `first_item` on, as many as can be staged. `memory` is free after a TEAM_SYNC.
INLINE void advance_briefly(const Delta* d, int first_item, local BriefMemory* memory) {
  const int count = min(BRIEF_TOKENS / d->longest, ceil_div(brief_items(d) - first_item, get_num_groups(0)));
  const int place = get_local_id(0) / HEAD_QUADS;
  Staging staged[STAGING_ROUNDS];
  UNROLL for (int i = 0; i < STAGING_ROUNDS; i++) {
    staged[i] = stage_token(d, first_item, place + i * TEAM_HEADS, memory);
  }
  TEAM_SYNC();
  NO_UNROLL for (int nth = 0; nth < count; nth++) {
    if (get_local_id(0) == 0 && nth + STATES_AHEAD < count) prefetch_state(d, memory->items[nth + STATES_AHEAD].from);
    advance_state(d, nth, memory);
  }
  TEAM_SYNC();
  UNROLL for (int i = 0; i < STAGING_ROUNDS; i++) {
    const float4 o = memory->tokens[place + i * TEAM_HEADS].v[get_local_id(0) % HEAD_QUADS];
    finish_head(d, staged[i].token, staged[i].head, staged[i].exists, o, staged[i].gate, memory->cells);
  }
}
