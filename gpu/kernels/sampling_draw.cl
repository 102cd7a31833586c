// Draws a row's token. Cuts are found with histograms instead of sorting. Their sums are of integers, so a draw does
// not depend on the order in which work-items arrive.
#include "sampling.cl"

// A histogram, and the sums of each 16 and each 256 of its bins.
#define BIN_BITS 12
#define BINS (1 << BIN_BITS)
typedef struct {
  uint bins[BINS], sixteens[BINS / 16], top[16];
} Histogram;

// Weights are counted in units of 2^-31 of their sum, so one under this is never drawn.
#define ALL_UNITS 0x1p31f
#define LIGHTEST 0x1p-32f

// The tokens still in the draw. A weight's bits are its key: they order as the weights do.
typedef struct {
  global const float* logits;
  int vocabulary, usable;
  float largest, sharpness;
  float units;  // in a weight of 1
  uint floor;   // the lowest key kept
  ulong live;   // bit i % 64 is clear if this work-item's i-th octet has no kept token
} Candidates;

// A range of keys, cut into bins of 2^shift from the top.
typedef struct {
  uint low, high;
  int shift;
} KeyRange;

INLINE uint8 keys_of(const Candidates* c, int octet) {
  const float8 logits = only_below(load_octet(c->logits, octet, c->vocabulary), octet, c->usable);
  return as_uint8(exp2((logits - c->largest) * c->sharpness));
}

INLINE uint8 units_of(const Candidates* c, uint8 keys) {
  return select((uint8)(0), convert_uint8(as_float8(keys) * c->units + 0.5f), keys >= c->floor);
}

INLINE void clear_histogram(local Histogram* h) {
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = get_local_id(0); i < BINS; i += GROUP) h->bins[i] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE uint sum_of_16(local const uint* values) {
  uint sum = 0;
  for (int i = 0; i < 16; ++i) sum += values[(i + get_local_id(0)) % 16];  // staggered over the banks
  return sum;
}

// Returns the total.
INLINE uint close_histogram(local Histogram* h) {
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = get_local_id(0); i < BINS / 16; i += GROUP) h->sixteens[i] = sum_of_16(h->bins + 16 * i);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) < 16) h->top[get_local_id(0)] = sum_of_16(h->sixteens + 16 * get_local_id(0));
  barrier(CLK_LOCAL_MEM_FENCE);
  return sum_of_16(h->top);
}

INLINE int reach_among_16(local const uint* values, uint* amount) {
  uint running = 0, passed = 0;
  int index = 0;
  for (int i = 0; i < 15; ++i) {
    running += values[i];
    if (running < *amount) index = i + 1, passed = running;
  }
  *amount -= passed;
  return index;
}

// The first bin at which the running sum reaches `amount`, which loses what the bins before it hold.
INLINE int bin_reaching(local const Histogram* h, uint* amount) {
  const int coarse = reach_among_16(h->top, amount);
  const int middle = coarse * 16 + reach_among_16(h->sixteens + coarse * 16, amount);
  return middle * 16 + reach_among_16(h->bins + middle * 16, amount);
}

INLINE int shift_for(uint span) { return max(32 - BIN_BITS - (int)clz(span), 0); }

INLINE void count_key(local Histogram* h, KeyRange range, uint key, uint amount) {
  if (key >= range.low && key <= range.high) atomic_add(h->bins + ((range.high - key) >> range.shift), amount);
}

// Counts the tokens in `range`, or their units, looking only at the octets in `open`. Returns the octets that had any,
// and adds to `above` those with a heavier token.
INLINE ulong count_range(const Candidates* c, KeyRange range, bool by_weight, ulong open, ulong* above,
                         local Histogram* h) {
  ulong within = 0;
  for (int i = 0, octet = get_local_id(0); octet * 8 < c->usable; ++i, octet += GROUP) {
    const ulong bit = 1UL << i % 64;
    if (!(open & bit)) continue;
    const uint8 keys = keys_of(c, octet);
    if (FOLD_OCTET(keys, max) > range.high) *above |= bit;
    const uint8 depths = range.high - keys;
    if (FOLD_OCTET(depths, min) > range.high - range.low) continue;
    within |= bit;
    const uint8 amounts = by_weight ? units_of(c, keys) : (uint8)(1);
    count_key(h, range, keys.s0, amounts.s0), count_key(h, range, keys.s1, amounts.s1);
    count_key(h, range, keys.s2, amounts.s2), count_key(h, range, keys.s3, amounts.s3);
    count_key(h, range, keys.s4, amounts.s4), count_key(h, range, keys.s5, amounts.s5);
    count_key(h, range, keys.s6, amounts.s6), count_key(h, range, keys.s7, amounts.s7);
  }
  return within;
}

// Raises the floor to the key at which the heaviest tokens reach top_p of the weight, or top_k in number.
INLINE void cut_candidates(Candidates* c, const SampleRow* row, bool by_weight, local Histogram* h) {
  KeyRange range = {c->floor, as_uint(1.0f), 0};
  ulong open = c->live, above = 0;
  uint amount = 0, kept = 0;
  do {
    range.shift = shift_for(range.high - range.low);
    clear_histogram(h);
    open = count_range(c, range, by_weight, open, &above, h);
    const uint total = close_histogram(h);
    if (amount == 0) kept = amount = clamp(by_weight ? (uint)ceil(row->top_p * total) : (uint)row->top_k, 1U, total);
    const uint bin = bin_reaching(h, &amount);
    if (range.shift == 0) kept += h->bins[bin] - amount;
    range.high -= bin << range.shift;
    range.low = max(range.low, range.high - ((1U << range.shift) - 1));
  } while (range.shift > 0);
  c->floor = range.high;
  c->live = above | open;
  // What is left may be a small share of the weight, so the units shrink with it. No weight is above 1.
  if (!by_weight) c->units = fmax(c->units, ALL_UNITS / kept);
}

// The first token at which the running weight exceeds `uniform` times the total. Only work-item 0 gets the answer.
INLINE int draw_candidate(const Candidates* c, float uniform, local Histogram* h) {
  const int shift = shift_for(octets_of(c->usable) - 1);
  clear_histogram(h);
  for (int i = 0, octet = get_local_id(0); octet * 8 < c->usable; ++i, octet += GROUP) {
    if (!(c->live >> i % 64 & 1)) continue;
    const uint8 units = units_of(c, keys_of(c, octet));
    const uint sum = FOLD_OCTET(units, PLUS);
    if (sum > 0) atomic_add(h->bins + (octet >> shift), sum);
  }
  const uint total = close_histogram(h);
  uint amount = mul_hi(total, (uint)(uniform * 0x1p32f)) + 1;
  const int first = bin_reaching(h, &amount) << shift;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = get_local_id(0); i < 1 << shift && (first + i) * 8 < c->usable; i += GROUP) {
    vstore8(units_of(c, keys_of(c, first + i)), i, h->bins);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  int token = 0;
  if (get_local_id(0) == 0) {
    for (; token + 1 < 8 << shift && h->bins[token] < amount; ++token) amount -= h->bins[token];
  }
  return first * 8 + token;
}

KERNEL draw_tokens(REGION(logits), REGION(rows), REGION(adjusted), REGION(summaries), REGION(history),
                   REGION(last_tokens), REGION(results), int vocabulary, int usable, int slices) {
  local Summary shared[MAX_SLICES];
  local Histogram histogram;
  const int index = get_group_id(0);
  const SampleRow row = AT(const SampleRow, rows)[index];
  const Summary summary = summarise_row(AT(Summary, summaries) + index * slices, slices, &row, shared);
  int token = summary.non_finite ? 0 : row.scored_token >= 0 ? row.scored_token : summary.adjusted.token;

  if (!summary.non_finite && row.scored_token < 0 && row.temperature > 0 && summary.adjusted.total > 0) {
    const int width = is_adjusted(&row) ? octets_of(vocabulary) * 8 : vocabulary;
    global const float* logits = is_adjusted(&row) ? AT(const float, adjusted) : AT(const float, logits);
    Candidates candidates = {logits + (ulong)index * width,
                             width,
                             usable,
                             summary.adjusted.largest,
                             sharpness_of(row.temperature),
                             ALL_UNITS / summary.adjusted.total,
                             as_uint(clamp(row.min_p, LIGHTEST, 1.0f)),
                             ~0UL};
    const int last_cut = row.top_p < 1;
    NO_UNROLL
    for (int cut = row.top_k > 0 && row.top_k < usable ? 0 : 1; cut <= last_cut; ++cut) {
      cut_candidates(&candidates, &row, cut == 1, &histogram);
    }
    token = draw_candidate(&candidates, row.uniform, &histogram);
  }

  if (get_local_id(0) == 0) {
    const SampleResult result = {token, summary.non_finite};
    AT(SampleResult, results)[index] = result;
    if (row.scored_token < 0) {
      AT(int, last_tokens)[row.slot] = token;
      if (row.penalised) ++AT(int, history)[(ulong)row.slot * vocabulary + token];
    }
  }
}
