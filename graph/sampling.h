// The records that op::Sample reads and writes. All are arrays of 32-bit words, so devices take them as they are.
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

namespace windlass {

using TokenId = std::int32_t;

inline constexpr int kMaxTopLogprobs = 20;

// A history value is the number of times a token was generated, plus this flag if the prompt has it.
inline constexpr std::int32_t kInPrompt = 1 << 30;

struct HistoryEntry {
  TokenId token;
  std::int32_t value;
};

// A row's tokens are distinct. A bias of minus infinity bans its token.
struct TokenBias {
  TokenId token;
  float bias;
};

struct SampleRow {
  std::int32_t slot = 0;
  TokenId scored_token = -1;  // if not negative, this token is reported and steps 2 to 7 are skipped
  float temperature = 0;
  std::int32_t top_k = 0;  // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float uniform = 0;  // in [0, 1), keyed by seed, choice and position
  std::int32_t penalised = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::int32_t first_bias = 0;
  std::int32_t bias_count = 0;
  std::int32_t mask = -1;          // a row of the masks, or -1
  std::int32_t top_logprobs = -1;  // how many alternatives to report; -1 leaves `logprob` and `rank` unspecified too
};

struct TokenLogprob {
  TokenId token;
  float logprob;
};

struct SampleResult {
  TokenId token;
  std::int32_t non_finite;
  float logprob;
  std::int32_t rank;                              // 1 + the number of larger raw logits
  std::array<TokenLogprob, kMaxTopLogprobs> top;  // largest first; of equals, the lowest id
};

template <class Record>
inline constexpr std::int64_t kWordsOf = sizeof(Record) / sizeof(std::int32_t);

}  // namespace windlass
