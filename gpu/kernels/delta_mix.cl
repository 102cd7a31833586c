// Steps 1 to 3 of op::GatedDelta, for a team of TEAM work-items (team.cl). An item is TEAM_HEADS heads of one run of
// tokens, along which a work-item keeps the convolution's last inputs in registers.
#include "activation.cl"
#include "delta_layout.cl"
#include "team.cl"

#define WINDOW ((int)kMostTaps - 1)
#define MIX_LOADS (TIER == TIER_PORTABLE ? 1 : 4)  // in flight

INLINE int mixed_heads(const Delta* d) { return 2 * d->key_heads + d->value_heads; }
INLINE int items_in_run(const Delta* d) { return ceil_div(mixed_heads(d), TEAM_HEADS); }
INLINE int mix_items(const Delta* d) { return d->runs * items_in_run(d); }

INLINE float4 gates_of(const Delta* d, int token, int head) {
  const float2 decay = ((global const float2*)d->at[kDeltaDecays])[head];  // its rate, and the step's bias
  const float step = ((global const float*)d->at[kDeltaA])[token * d->value_heads + head] + decay.y;
  const float b = ((global const float*)d->at[kDeltaB])[token * d->value_heads + head];
  const float log_alpha = -decay.x * (fmax(step, 0.0f) + log1p(exp(-fabs(step))));
  return (float4)(exp(log_alpha), 1 / (1 + exp(-b)), log_alpha, 0);
}

// A run is longer than the window, so only a sequence's first reads the tail.
INLINE float4 input_before(const Delta* d, const DeltaRun* run, int back, int channel) {
  if (back >= d->taps || (run->earlier == 0 && run->source == kNoState)) return 0.0f;
  return *(run->earlier == 0 ? tail_quad(d, run->source, d->taps - 1 - back, channel)
                             : input_quad(d, run->first_token - back, channel));
}

INLINE float4 convolve(const float4 taps[kMostTaps], float4 input, float4 window[WINDOW]) {
  float4 sum = taps[WINDOW] * input;
  UNROLL for (int i = 0; i < WINDOW; i++) sum += taps[i] * window[i];
  UNROLL for (int i = 1; i < WINDOW; i++) window[i - 1] = window[i];
  window[WINDOW - 1] = input;
  return sum;
}

// Whoever read the old tail writes the new one, so a state may be its own destination.
INLINE void keep_tail(const Delta* d, const DeltaRun* run, int channel, const float4 window[WINDOW]) {
  const int end = run->first_token + run->tokens + run->later;
  UNROLL for (int back = 1; back <= WINDOW; back++) {
    if (back >= d->taps) continue;
    *tail_quad(d, run->destination, d->taps - 1 - back, channel) =
        run->later > 0 ? *input_quad(d, end - back, channel) : window[WINDOW - back];
  }
}

INLINE void mix_run(const Delta* d, int item, local float* cells) {
  const DeltaRun run = ((global const DeltaRun*)d->at[kDeltaRuns])[item / items_in_run(d)];
  const int head = item % items_in_run(d) * TEAM_HEADS + get_local_id(0) / HEAD_QUADS;
  const int lane = get_local_id(0) % HEAD_QUADS, value_head = head - 2 * d->key_heads;
  const bool exists = value_head < d->value_heads && 4 * lane < (value_head < 0 ? d->key_size : d->value_size);
  const int first_channel = value_head < 0 ? head * d->key_size : first_value(d) + value_head * d->value_size;
  const int channel = exists ? first_channel + 4 * lane : 0;
  float4 taps[kMostTaps], window[WINDOW], inputs[MIX_LOADS];
  UNROLL for (int i = 0; i < MIX_LOADS; i++) {
    inputs[i] = *input_quad(d, run.first_token + min(i, run.tokens - 1), channel);
  }
  UNROLL for (int i = 0; i < kMostTaps; i++) {
    taps[i] = load4(F32, (global const void*)d->at[kDeltaTaps], i * channels_of(d) + channel);
  }
  UNROLL for (int i = 0; i < WINDOW; i++) window[i] = exists ? input_before(d, &run, WINDOW - i, channel) : 0.0f;
  if (value_head >= 0 && value_head < d->value_heads && lane < run.tokens) {
    const int token = run.first_token + lane;
    store4(F32, mixed_row(d, token), channels_of(d) + 4 * value_head, gates_of(d, token, value_head));
  }

  NO_UNROLL for (int done = 0; done < run.tokens; done += MIX_LOADS) {
    UNROLL for (int nth = 0; nth < MIX_LOADS; nth++) {
      const int token = run.first_token + done + nth, left = run.tokens - done - nth;
      if (MIX_LOADS > 1 && left <= 0) continue;
      float4 x = convolve(taps, inputs[nth], window);
      if (left > MIX_LOADS) inputs[nth] = *input_quad(d, token + MIX_LOADS, channel);
      x = exists ? activate(kSilu, x) : 0.0f;
      const float squares = sum_over_lanes(sum_of_quad(x * x), HEAD_QUADS, cells);
      if (value_head < 0) x *= rsqrt((squares + 1e-6f) * (head < d->key_heads ? d->key_size : 1));
      const int type = value_head < 0 && run.goes_by_chunks ? F16 : F32;
      if (exists) store4(type, mixed_row(d, token) + first_channel, 4 * lane, x);
    }
  }
  if (exists && run.earlier == 0) keep_tail(d, &run, channel, window);
}
