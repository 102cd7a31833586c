// Chooses one row's experts, with a team of TEAM work-items. An expert's place among the choices is the number of
// experts that beat it, which takes no rounds and nothing but local memory. Only a few need that count: experts are
// dealt into kMostChoices hands, and one that loses to the best of top_k hands is out.
#include "team.cl"

typedef struct {
  ulong keys[kMostExperts];
  ulong2 best_of_hands[kMostChoices / 2];
  float4 logits[kMostExperts / 4];
  ushort candidates[kMostExperts];
  int candidate_count;
  int chosen[kMostChoices];
  float cells[TEAM];
} RouteMemory;

// Keys are distinct and ordered as their values are, with NaN highest, so that it reaches the weights.
INLINE ulong key_of(float value, int expert) {
  const uint bits = isnan(value) ? 0x7fffffffu : as_uint(value + 0.0f);
  return (ulong)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | (uint)~expert;
}

// What a softmax subtracts and divides by.
typedef struct {
  float largest, total;
} Softmax;

INLINE float score_of(const Route* r, float logit, Softmax softmax) {
  return r->is_sigmoid ? 1 / (1 + exp(-logit)) : exp(logit - softmax.largest) / softmax.total;
}

// Only the chosen scores' shares may matter. Then the total cancels, and any of their logits can be the largest.
INLINE bool needs_only_chosen(const Route* r) { return !r->is_sigmoid && r->normalises && !r->has_bias; }

INLINE Softmax softmax_of(const Route* r, local RouteMemory* memory) {
  Softmax softmax = {0, 1};
  if (r->is_sigmoid || needs_only_chosen(r)) return softmax;
  float4 largest = -INFINITY;
  for (int i = 0; i < ceil_div(r->experts, 4); i++) largest = fmax(largest, memory->logits[i]);
  softmax.largest = fmax(fmax(largest.x, largest.y), fmax(largest.z, largest.w));
  float own = 0;
  for (int expert = get_local_id(0); expert < r->experts; expert += TEAM) {
    own += exp(((local const float*)memory->logits)[expert] - softmax.largest);
  }
  softmax.total = team_sum(own, memory->cells);
  return softmax;
}

// From the keys to `chosen`.
INLINE void choose(int experts, int top_k, local RouteMemory* memory) {
  const int thread = get_local_id(0);
  if (thread < kMostChoices) {
    ulong best = 0;
    for (int expert = thread; expert < experts; expert += kMostChoices) best = max(best, memory->keys[expert]);
    ((local ulong*)memory->best_of_hands)[thread] = best;
  }
  if (thread == 0) memory->candidate_count = 0;
  TEAM_SYNC();
  NO_UNROLL for (int expert = thread; expert < experts; expert += TEAM) {
    const ulong own = memory->keys[expert];
    int2 beaten = 0;
    UNROLL for (int i = 0; i < kMostChoices / 2; i++) {
      const ulong2 others = memory->best_of_hands[i];
      beaten += (int2)(others.x > own, others.y > own);
    }
    if (beaten.x + beaten.y < top_k) memory->candidates[atomic_inc(&memory->candidate_count)] = expert;
  }
  TEAM_SYNC();
  const int count = memory->candidate_count;
  NO_UNROLL for (int nth = thread; nth < count; nth += TEAM) {
    const int expert = memory->candidates[nth];
    int beaten = 0;
    for (int i = 0; i < count; i++) beaten += memory->keys[memory->candidates[i]] > memory->keys[expert];
    if (beaten < top_k) memory->chosen[beaten] = expert;
  }
  TEAM_SYNC();
}

INLINE void route_row(const Route* r, int row, local RouteMemory* memory) {
  const int thread = get_local_id(0), experts = r->experts, padded = (experts + 3) & -4;
  local float* logits = (local float*)memory->logits;
  global const float* bias = (global const float*)r->at[kRouteBias];
  const float first_bias = r->has_bias && thread < experts ? bias[thread] : 0;  // on its way beside the logits
  const bool is_shared = r->has_shared && thread == r->top_k;
  const float shared_logit = is_shared ? ((global const float*)r->at[kRouteSharedLogits])[row] : 0;
  NO_UNROLL for (int expert = thread; expert < padded; expert += TEAM) {
    logits[expert] = expert < experts ? ((global const float*)r->at[kRouteLogits])[row * experts + expert] : -INFINITY;
  }
  TEAM_SYNC();
  Softmax softmax = softmax_of(r, memory);
  NO_UNROLL for (int expert = thread; expert < experts; expert += TEAM) {
    float value = logits[expert];
    if (r->has_bias) value = score_of(r, value, softmax) + (expert < TEAM ? first_bias : bias[expert]);
    memory->keys[expert] = key_of(value, expert);
  }
  TEAM_SYNC();
  choose(experts, r->top_k, memory);
  if (needs_only_chosen(r)) softmax.largest = logits[memory->chosen[0]];
  const int choice = memory->chosen[min(thread, r->top_k - 1)];
  const float score = thread < r->top_k ? score_of(r, logits[choice], softmax) : 0;
  const float total = sum_over_lanes(score, kMostChoices, memory->cells);
  const int width = r->top_k + r->has_shared;
  if (thread < width) {
    float weight = score / (r->normalises ? total + 1e-20f : 1.0f) * r->scale;
    if (EXPERT_SCALES && r->has_scales) weight *= ((global const float*)r->at[kRouteScales])[choice];
    ((global int*)r->at[kRouteChoices])[row * width + thread] = is_shared ? experts : choice;
    ((global float*)r->at[kRouteWeights])[row * width + thread] = is_shared ? 1 / (1 + exp(-shared_logit)) : weight;
  }
}
