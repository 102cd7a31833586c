// Step 5 of op::GatedDelta. Each run of HEAD_QUADS work-items has its own token and head, if that `exists`.
#include "activation.cl"
#include "delta_layout.cl"
#include "team.cl"

INLINE int own_channel(void) { return get_local_id(0) % HEAD_QUADS * 4; }

// What multiplies the normalised output.
INLINE float4 load_gate(const Delta* d, int token, int head, bool exists) {
  if (!exists || own_channel() >= d->value_size) return 0.0f;
  const ulong at = ((ulong)token * d->value_heads + head) * d->value_size + own_channel();
  return load4(F32, (global const void*)d->at[kDeltaGain], own_channel()) *
         activate(kSilu, load4(F32, (global const void*)d->at[kDeltaZ], at));
}

INLINE void finish_head(const Delta* d, int token, int head, bool exists, float4 o, float4 gate, local float* cells) {
  exists &= own_channel() < d->value_size;
  if (!exists) o = 0.0f;
  o *= rsqrt(sum_over_lanes(sum_of_quad(o * o), HEAD_QUADS, cells) / d->value_size + d->epsilon);
  if (!exists) return;
  store4(d->out_type, (global void*)d->at[kDeltaOut],
         matrix_index(d->tiled, token, head * d->value_size + own_channel(), d->value_heads * d->value_size), o * gate);
}
