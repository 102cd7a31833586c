// Attention on tensor cores whose bits depend on nothing but a row's own queries, keys and values.
//
// Keys are cut at fixed positions, into blocks of 64 and spans of kKeysInSpan. A block is weighed and summed by itself.
// A span's blocks are folded together in order, and then the spans are. A block or span that a row does not see changes
// no bit of it. So a prompt's tile can take blocks in turn (attention_spans_wide.cl), while decoding gives each warp a
// block and each work-group a span (attention_spans_narrow.cl). Both use the same instructions on the same operands.
#define DEPTH HEAD
#include "attention_blocks.cl"

#define SPAN_KEYS ((int)kKeysInSpan)

// What the sums so far and the next ones are multiplied by. It also folds their `next` largest score and total.
INLINE float2 fold_weights(float* largest, float* total, float2 next) {
  const float peak = fmax(*largest, next.x);
  const float2 factors = (float2)(fast_exp2(*largest - peak), fast_exp2(next.x - peak));
  *largest = peak;
  *total = fma(next.y, factors.y, *total * factors.x);
  return factors;
}

INLINE float fold_sum(float sum, float next, float2 factors) { return fma(next, factors.y, sum * factors.x); }

// Turns a block's scores into weights. `own` gets the largest scaled score and the total, of each of the lane's rows.
INLINE void weigh_alone(float scores[KEYS / 2], int first, float scale, const Rows* rows, uint4 weights[KEYS / 16],
                        float2 own[2]) {
  Rows alone;
  UNROLL for (int r = 0; r < 2; ++r) {
    alone.largest[r] = NO_SCORE, alone.total[r] = 0;
    alone.start[r] = rows->start[r], alone.end[r] = rows->end[r];
  }
  weigh_block(scores, first, scale, &alone);
  pack_weights(scores, weights);
  UNROLL for (int r = 0; r < 2; ++r) {
    const float two = alone.total[r] + shuffle_xor(alone.total[r], 1);
    own[r] = (float2)(alone.largest[r], two + shuffle_xor(two, 2));
  }
}
