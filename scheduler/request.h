// What the engine is asked, and what it answers.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model_runner/media.h"
#include "model_runner/pooling/params.h"
#include "model_runner/sampling_params.h"

namespace windlass {

using RequestId = std::uint64_t;

enum class FinishReason : std::uint8_t { stop, length, cancelled, error };

struct ScoredToken {
  TokenId token = 0;
  // Only if logprobs were asked for. They precede bias, penalties and filtering.
  float logprob = 0;
  int rank = 0;
  std::vector<TokenLogprob> top{};
};

// One step's news of one choice. Every choice ends with exactly one event that has `finish` set.
struct Event {
  int choice = 0;
  std::vector<ScoredToken> tokens{};         // a stop token is included, with FinishReason::stop
  std::vector<ScoredToken> prompt_tokens{};  // if asked for: all but the prompt's first, in choice 0's first event
  std::vector<float> pooled{};               // the whole answer to a request that pools
  int cached_tokens = 0;                     // prompt tokens that the prefix cache supplied
  std::optional<FinishReason> finish{};
  std::string error{};
  bool blames_request = false;                       // the error is its sender's, not the engine's
  std::chrono::steady_clock::time_point admitted{};  // when its request first ran
  int accepted_predictions = 0;                      // tokens of the request's prediction that the step checked
  int rejected_predictions = 0;
};

struct Request {
  std::vector<TokenId> prompt;
  std::vector<MediaSpan> media;
  SamplingParams sampling;
  int choices = 1;
  int max_tokens = 16;               // at least 1; the end of the context also ends a choice
  int min_tokens = 0;                // stop tokens are banned until then
  std::vector<TokenId> stop_tokens;  // the caller adds the model's EOS ids, unless they are to be ignored
  std::optional<int> prompt_top_logprobs;
  std::string cache_salt;
  std::vector<std::shared_ptr<TokenConstraint>> constraints;  // none, or one a choice
  // Called on the engine's threads, one event at a time: it must neither block nor throw.
  std::function<void(Event)> on_event;
  std::optional<PoolingParams> pooling{};  // if set, it generates nothing, and its one event has a vector
  std::vector<TokenId> prediction{};       // what the reply is expected to be like
};

}  // namespace windlass
