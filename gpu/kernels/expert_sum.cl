// The weighted sum of a row's experts, in the order of its choices.
#include "finish_lanes.cl"

#define TERMS_IN_FLIGHT 9  // the usual 8, and a shared expert

// Saying what a sum's epilogue never has saves registers, and so keeps more loads in flight.
INLINE void make_bare(Epilogue* e) {
  e->section_count = 1;
  e->sections[0].first_pair = 0;
  e->span = e->period = 16;
  e->scale = 1;
  e->has_bias = e->has_head_norm = e->half_precision = e->gated = e->tiled = e->scatters = false;
  e->kv_heads = e->norm.parts = e->factor_width = 0;
  e->gate_limit = 0;
  e->activation = kNoActivation;
  e->rope = kNoRope;
}

// In the usual case no branch stands between the loads, and nothing uses one before all have started.
INLINE Quad add_bf16_terms(const Terms* t, int row, Target target) {
  const int width = target.section.width, a = min(target.a.column, width - 4), b = min(target.b.column, width - 4);
  Quad sum = {(float4)0.0f, (float4)0.0f};
  NO_UNROLL for (int done = 0; done < t->top_k; done += TERMS_IN_FLIGHT) {
    uint4 terms[TERMS_IN_FLIGHT];
    float weights[TERMS_IN_FLIGHT];
    UNROLL for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
      const int choice = row * t->top_k + min(done + i, t->top_k - 1);
      global const ushort* from = (global const ushort*)t->at[kTermValues] + (ulong)choice * width;
      weights[i] = ((global const float*)t->at[kTermWeights])[choice];
      terms[i] = (uint4)(*(global const uint2*)(from + a), *(global const uint2*)(from + b));
    }
    UNROLL for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
      const float weight = done + i < t->top_k ? weights[i] : 0;
      sum.a += weight * unpack4(BF16, terms[i].lo);
      sum.b += weight * unpack4(BF16, terms[i].hi);
    }
  }
  if (target.a.column >= width) sum.a = 0.0f;
  if (target.b.column >= width) sum.b = 0.0f;
  return sum;
}

INLINE Quad add_terms(const Terms* t, const Epilogue* e, int row, Target target) {
  if (t->type == BF16 && t->precision != F16 && !(MAY_BE_RAGGED && e->ragged)) return add_bf16_terms(t, row, target);
  global const void* from = (global const void*)t->at[kTermValues];
  const int width = target.section.width;
  Quad sum = {(float4)0.0f, (float4)0.0f};
  NO_UNROLL for (int choice = row * t->top_k; choice < (row + 1) * t->top_k; choice++) {
    const float weight = ((global const float*)t->at[kTermWeights])[choice];
    const float4 a = load_columns(e->ragged, t->type, from, (ulong)choice * width, target.a.column, width);
    const float4 b = load_columns(e->ragged, t->type, from, (ulong)choice * width, target.b.column, width);
    sum.a += weight * round4_to(t->precision, a);
    sum.b += weight * round4_to(t->precision, b);
  }
  return sum;
}
