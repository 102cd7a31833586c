// Where Gated DeltaNet's phases find their numbers. op::GatedDelta in graph/op.h has the equations.
//
// A head's state S is a page of [key / 4][value][4 keys], so that adjacent work-items, which have adjacent values, read
// adjacent quads. The pages after those hold the tail, the convolution's last inputs, as [taps - 1][channels].
//
// Between phases each token has a mixed row: q, k and v after steps 1 and 2, then a quad for each value head, of
// alpha, beta and the log of alpha. Step 4 writes o in place of v. For a sequence that goes by chunks, a head of q or k
// is in f16, in the first half of its place.

#define HEAD_QUADS (kWidestDeltaHead / 4)
#define TEAM_HEADS (TEAM / HEAD_QUADS)  // where a work-item has a quad of one token's head

INLINE float sum_of_quad(float4 x) { return (x.x + x.y) + (x.z + x.w); }

INLINE int first_value(const Delta* d) { return 2 * d->key_heads * d->key_size; }
INLINE int channels_of(const Delta* d) { return first_value(d) + d->value_heads * d->value_size; }

INLINE int mixed_width(const Delta* d) { return channels_of(d) + 4 * d->value_heads; }

INLINE global float* mixed_row(const Delta* d, int token) {
  return (global float*)d->at[kDeltaMixed] + (ulong)token * mixed_width(d);
}

// The places in that row of what a value head uses.
typedef struct {
  int q, k, v, gates;
} HeadColumns;

INLINE HeadColumns columns_of(const Delta* d, int head) {
  const int q = head / (d->value_heads / d->key_heads) * d->key_size;
  const HeadColumns columns = {q, first_value(d) / 2 + q, first_value(d) + head * d->value_size,
                               channels_of(d) + 4 * head};
  return columns;
}

INLINE global const float4* input_quad(const Delta* d, int token, int channel) {
  return (global const float4*)((global const float*)d->at[kDeltaQkv] + (ulong)token * channels_of(d) + channel);
}

// `state` is where its list begins among the pages.
INLINE global float4* state_page(const Delta* d, int state, int index) {
  const int page = ((global const int*)d->at[kDeltaPages])[state + d->first_page + index];
  return (global float4*)d->at[kDeltaLayer] + (ulong)page * (d->key_size * d->value_size / 4);
}

INLINE global float4* tail_quad(const Delta* d, int state, int row, int channel) {
  const uint at = row * channels_of(d) + channel, page_floats = d->key_size * d->value_size;
  return state_page(d, state, d->value_heads + at / page_floats) + at % page_floats / 4;
}
