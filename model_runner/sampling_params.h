// How one request wants its tokens chosen.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/sampling.h"

namespace windlass {

// Bounds `logit_bias`, and separately the stop tokens, of one request.
inline constexpr int kMaxTokenBiases = 1024;

struct SamplingParams {
  float temperature = 1;
  float top_p = 1;
  int top_k = 0;  // 0 keeps all
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::vector<TokenBias> logit_bias;  // distinct tokens
  std::uint64_t seed = 0;
  std::optional<int> top_logprobs;  // set to get logprobs, with this many alternatives
};

// Limits one sequence's tokens, as a grammar does. The engine's thread calls it; masks are computed elsewhere,
// while the model runs.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;
  // Takes the sampled token and starts on the next mask. Returns at once.
  virtual void advance(TokenId token) = 0;
  virtual bool has_mask() const { return true; }
  // Whether the mask is there by the deadline. If not, the constraint is slow from then on, for a while.
  virtual bool wait_for_mask(std::chrono::steady_clock::time_point /*deadline*/) { return true; }
  // A step would have to wait for its masks, so its sequence joins one only once it has a mask.
  virtual bool is_slow() const { return false; }
  // Once it is there, the mask of the next token: ceil(vocabulary / 32) words, in which bit t % 32 of word t / 32
  // allows token t. Empty if the constraint has failed, which fails the request.
  virtual std::span<const std::uint32_t> mask() = 0;

  // Starts on the masks that would follow each of these guesses at the next tokens. Returns at once.
  virtual void look_ahead(std::span<const TokenId> /*guesses*/) {}
  // The mask after the first so many of them, valid until the next call. Empty if it is not there by the deadline, or
  // they are not allowed.
  virtual std::span<const std::uint32_t> mask_after(int /*guesses*/,
                                                    std::chrono::steady_clock::time_point /*deadline*/) {
    return {};
  }
};

}  // namespace windlass
