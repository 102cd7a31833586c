// What the kernels of op::Sample share; graph/sampling.h has the rules.
//
// scan_logits spreads a row over up to MAX_SLICES work-groups and is all the work that a greedy row needs. draw_tokens
// then gives the row to one work-group, and so does report_logprobs.
#include "sample_records.h"

// Logits are handled in octets: tokens 8 * octet to 8 * octet + 7.
#define OCTET_LANES ((int8)(0, 1, 2, 3, 4, 5, 6, 7))
#define FOLD_OCTET(v, f) f(f(f((v).s0, (v).s1), f((v).s2, (v).s3)), f(f((v).s4, (v).s5), f((v).s6, (v).s7)))
#define PLUS(a, b) ((a) + (b))

INLINE int octets_of(int vocabulary) { return (vocabulary + 7) / 8; }

INLINE float8 load_octet(global const float* row, int octet, int vocabulary) {
  if (vocabulary % 8 == 0) return ((global const float8*)row)[octet];
  const int8 t = min(octet * 8 + OCTET_LANES, (int8)(vocabulary - 1));  // Oclgrind misreads a scalar here
  return (float8)(row[t.s0], row[t.s1], row[t.s2], row[t.s3], row[t.s4], row[t.s5], row[t.s6], row[t.s7]);
}

INLINE float8 only_below(float8 logits, int octet, int end) {
  return select((float8)(-INFINITY), logits, octet * 8 + OCTET_LANES < end);
}

// What a difference of logits is multiplied by to give log2 of a weight. Clamped, so that no product is 0 * infinity.
INLINE float sharpness_of(float temperature) { return clamp(M_LOG2E_F / temperature, FLT_MIN, FLT_MAX); }

INLINE bool is_adjusted(const SampleRow* row) { return row->bias_count > 0 || row->penalised || row->mask >= 0; }
INLINE bool wants_logprobs(const SampleRow* row) { return row->top_logprobs >= 0; }

INLINE Peak no_peak(void) {
  const Peak peak = {-FLT_MAX, 0, 0};
  return peak;
}

// A sharpness of 0 leaves the total out.
INLINE Peak join_peaks(Peak a, Peak b, float sharpness) {
  Peak both = b.largest > a.largest || (b.largest == a.largest && b.token < a.token) ? b : a;
  if (sharpness > 0) {
    both.total = a.total * exp2((a.largest - both.largest) * sharpness) +
                 b.total * exp2((b.largest - both.largest) * sharpness);
  }
  return both;
}

INLINE Peak add_octet(Peak peak, float8 logits, int octet, float sharpness) {
  Peak own = {fmax(FOLD_OCTET(logits, fmax), -FLT_MAX), 0, 0};
  const int8 holders = select((int8)(7), OCTET_LANES, logits == own.largest);
  own.token = octet * 8 + FOLD_OCTET(holders, min);
  if (sharpness > 0) {
    const float8 weights = exp2((logits - own.largest) * sharpness);
    own.total = FOLD_OCTET(weights, PLUS);
  }
  return join_peaks(peak, own, sharpness);
}

INLINE float row_sharpness(const SampleRow* row) { return row->temperature > 0 ? sharpness_of(row->temperature) : 0; }

INLINE Summary join_summaries(Summary a, Summary b, const SampleRow* row) {
  if (wants_logprobs(row)) a.raw = join_peaks(a.raw, b.raw, M_LOG2E_F);
  a.adjusted = join_peaks(a.adjusted, b.adjusted, row_sharpness(row));
  a.non_finite |= b.non_finite;
  return a;
}

// Joins a row's slices. `shared` holds MAX_SLICES.
INLINE Summary summarise_row(global const Summary* summaries, int slices, const SampleRow* row, local Summary* shared) {
  const int thread = get_local_id(0);
  if (thread < slices) shared[thread] = summaries[thread];
  for (int reach = MAX_SLICES / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread < reach && thread + reach < slices) {
      shared[thread] = join_summaries(shared[thread], shared[thread + reach], row);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return shared[0];
}
