// A row's log-probabilities, rank and alternatives, from its raw logits.
#include "sampling.cl"

// The best of this work-item's logits that rank after `last`.
INLINE Peak best_after(Peak last, global const float* logits, int vocabulary) {
  Peak best = no_peak();
  for (int octet = get_local_id(0); octet < octets_of(vocabulary); octet += GROUP) {
    const float8 x = only_below(load_octet(logits, octet, vocabulary), octet, vocabulary);
    const int8 after = x < last.largest || (x == last.largest && octet * 8 + OCTET_LANES > last.token);
    best = add_octet(best, select((float8)(-INFINITY), x, after), octet, 0);
  }
  return best;
}

// Runs after draw_tokens, in steps where a row wants log-probabilities.
KERNEL report_logprobs(REGION(logits), REGION(rows), REGION(summaries), REGION(results), int vocabulary, int slices) {
  local Summary shared[MAX_SLICES];
  local Peak peaks[GROUP];
  local int larger;
  const int thread = get_local_id(0), index = get_group_id(0);
  const SampleRow row = AT(const SampleRow, rows)[index];
  global SampleResult* result = AT(SampleResult, results) + index;
  if (!wants_logprobs(&row) || result->non_finite) return;
  if (thread == 0) larger = 0;
  const Peak raw = summarise_row(AT(Summary, summaries) + index * slices, slices, &row, shared).raw;
  global const float* x = AT(const float, logits) + (ulong)index * vocabulary;
  const float log_total = log(raw.total), chosen = x[result->token];

  Peak own = no_peak();
  int count = 0;
  for (int octet = thread; octet < octets_of(vocabulary); octet += GROUP) {
    const float8 values = only_below(load_octet(x, octet, vocabulary), octet, vocabulary);
    const int8 beats = values > chosen;
    count -= FOLD_OCTET(beats, PLUS);
    own = add_octet(own, values, octet, 0);
  }
  if (count > 0) atomic_add(&larger, count);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (thread == 0) result->logprob = chosen - raw.largest - log_total, result->rank = larger + 1;

  // Each round takes the best of the work-items' own bests, and only its owner looks for another.
  for (int place = 0; place < min(min(row.top_logprobs, (int)kMaxTopLogprobs), vocabulary); ++place) {
    peaks[thread] = own;
    for (int reach = GROUP / 2; reach > 0; reach /= 2) {
      barrier(CLK_LOCAL_MEM_FENCE);
      if (thread < reach) peaks[thread] = join_peaks(peaks[thread], peaks[thread + reach], 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const Peak best = peaks[0];
    if (best.token / 8 % GROUP == thread) {
      result->top[place].token = best.token;
      result->top[place].logprob = best.largest - raw.largest - log_total;
      own = best_after(best, x, vocabulary);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
