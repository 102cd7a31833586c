// The rules of op::Sample. Its records are arrays of 32-bit words, so devices take them as they are.
//
// For each row, in order:
//   1. Log-probabilities come from the raw logits, over the whole vocabulary. A NaN or infinite logit sets
//      `non_finite`; the token is then 0.
//   2. Biases are added. Then, if `penalised`, each token in the slot's history has its logit divided by
//      `repetition_penalty` if positive and multiplied if not; and each generated c > 0 times loses
//      c * `frequency_penalty` + `presence_penalty`.
//   3. Masked tokens and padding get minus infinity.
//   4. At temperature 0 the largest logit wins; of equals, the lowest id.
//   5. Otherwise a token weighs exp((logit - largest) / temperature). Tokens lighter than `min_p` go; then those below
//      the `top_k`-th largest; then all but the fewest heaviest that hold `top_p` of what remains. Each cut is a
//      threshold, so equals stay or go together.
//   6. The token is the first, in id order, at which the running weight exceeds `uniform` times the total.
//   7. It is written to last_tokens[slot] and, if `penalised`, counted in the slot's history.
#pragma once

#include <array>
#include <cstdint>

#include "graph/sample_records.h"

namespace windlass {

template <class Record>
inline constexpr std::int64_t kWordsOf = sizeof(Record) / sizeof(std::int32_t);

}  // namespace windlass
