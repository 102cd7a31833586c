// The first pass of op::Sample over the logits, and op::SetHistory.
#include "sampling.cl"

INLINE float8 penalise(float8 logits, int8 history, const SampleRow* row) {
  const float8 repeated = select(logits * row->repetition_penalty, logits / row->repetition_penalty, logits > 0);
  const int8 count = history & (kInPrompt - 1);
  const float8 loss = convert_float8(count) * row->frequency_penalty + row->presence_penalty;
  return select(logits, repeated, history != 0) - select((float8)(0), loss, count > 0);
}

// Work-group (slice, row) summarises its share of the row. Rows with biases, penalties or a mask get their changed
// logits in `adjusted`, whose rows are whole octets; the raw ones stay for the log-probabilities.
KERNEL scan_logits(REGION(logits), REGION(rows), REGION(biases), REGION(masks), REGION(history), REGION(adjusted),
                   REGION(summaries), int vocabulary, int usable, int slices) {
  local Summary shared[GROUP];
  const int thread = get_local_id(0), slice = get_group_id(0) % slices, index = get_group_id(0) / slices;
  const SampleRow row = AT(const SampleRow, rows)[index];
  const int octets = octets_of(vocabulary), share = ceil_div(octets, slices);
  const int first = slice * share, end = min(first + share, octets);
  global const float* raw = AT(const float, logits) + (ulong)index * vocabulary;
  global float8* changed = AT(float8, adjusted) + (ulong)index * octets;

  if (row.bias_count > 0) {
    for (int octet = first + thread; octet < end; octet += GROUP) changed[octet] = 0;
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (int i = thread; i < row.bias_count; i += GROUP) {
    const TokenBias bias = AT(const TokenBias, biases)[row.first_bias + i];
    if (bias.token >= first * 8 && bias.token < end * 8) ((global float*)changed)[bias.token] = bias.bias;
  }
  barrier(CLK_GLOBAL_MEM_FENCE);

  Summary own = {no_peak(), no_peak(), 0};
  for (int octet = first + thread; octet < end; octet += GROUP) {
    float8 x = load_octet(raw, octet, vocabulary);
    own.non_finite |= !all(fabs(x) <= FLT_MAX);
    if (wants_logprobs(&row)) own.raw = add_octet(own.raw, only_below(x, octet, vocabulary), octet, M_LOG2E_F);
    if (row.bias_count > 0) x += changed[octet];
    if (row.penalised) {
      global const float* counts = AT(const float, history) + (ulong)row.slot * vocabulary;
      x = penalise(x, as_int8(load_octet(counts, octet, vocabulary)), &row);
    }
    if (row.mask >= 0) {
      const uint word = AT(const uint, masks)[(ulong)row.mask * ceil_div(vocabulary, 32) + octet / 4];
      const int allowed = word >> octet % 4 * 8 & 255;
      x = select((float8)(-INFINITY), x, ((int8)(allowed) >> OCTET_LANES & 1) != 0);
    }
    if (is_adjusted(&row)) changed[octet] = x = select(x, (float8)(FLT_MAX), x > FLT_MAX);
    own.adjusted = add_octet(own.adjusted, only_below(x, octet, usable), octet, row_sharpness(&row));
  }

  shared[thread] = own;
  for (int reach = GROUP / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread < reach) shared[thread] = join_summaries(shared[thread], shared[thread + reach], &row);
  }
  if (thread == 0) AT(Summary, summaries)[get_group_id(0)] = shared[0];
}

// Each work-group clears and fills its own share of the row.
KERNEL set_history(REGION(history), REGION(slot), REGION(entries), int count, int vocabulary) {
  global int* row = AT(int, history) + (ulong)AT(const int, slot)[0] * vocabulary;
  const int share = ceil_div(vocabulary, get_num_groups(0));
  const int first = get_group_id(0) * share, end = min(first + share, vocabulary);
  for (int token = first + get_local_id(0); token < end; token += GROUP) row[token] = 0;
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (int i = get_local_id(0); i < count; i += GROUP) {
    const HistoryEntry entry = AT(const HistoryEntry, entries)[i];
    if (entry.token >= first && entry.token < end) row[entry.token] = entry.value;
  }
}
