#include "scheduler/check_request.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace windlass {
namespace {

using std::to_string;

void require(bool holds, const std::string& message) {
  if (!holds) throw InvalidInput(message);
}

void check_tokens(const std::string& field, std::span<const TokenId> tokens, int vocabulary) {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw InvalidInput(field + " has token id " + to_string(token) + ", but ids run from 0 to " +
                       to_string(vocabulary - 1));
  }
}

void check_token_list(const std::string& field, std::span<const TokenId> tokens, int vocabulary) {
  require(std::ssize(tokens) <= kMaxTokenBiases, field + " has more than " + to_string(kMaxTokenBiases) + " tokens");
  check_tokens(field, tokens, vocabulary);
}

void check_top_logprobs(const std::string& field, std::optional<int> count, int vocabulary) {
  const int most = std::min(kMaxTopLogprobs, vocabulary);
  require(!count || (*count >= 0 && *count <= most), field + " must be from 0 to " + to_string(most));
}

void check_sampling(const SamplingParams& params, int vocabulary) {
  require(std::isfinite(params.temperature) && params.temperature >= 0, "temperature must not be negative");
  require(params.top_p >= 0 && params.top_p <= 1, "top_p must be from 0 to 1");
  require(params.min_p >= 0 && params.min_p <= 1, "min_p must be from 0 to 1");
  require(params.top_k >= 0, "top_k must not be negative");
  require(std::isnormal(params.repetition_penalty) && params.repetition_penalty > 0,
          "repetition_penalty must be positive");
  require(std::isfinite(params.frequency_penalty), "frequency_penalty must be finite");
  require(std::isfinite(params.presence_penalty), "presence_penalty must be finite");
  check_top_logprobs("top_logprobs", params.top_logprobs, vocabulary);

  std::vector<TokenId> biased;
  biased.reserve(params.logit_bias.size());
  for (const TokenBias& bias : params.logit_bias) biased.push_back(bias.token);
  check_token_list("logit_bias", biased, vocabulary);
  std::ranges::sort(biased);
  require(std::ranges::adjacent_find(biased) == biased.end(), "logit_bias names a token twice");
}

// Spans must be as locate_media gives them: in order, with each image's grids complete and together.
void check_media(const Request& request, const PlanBounds& bounds) {
  int end = 0;
  int next_row = 0;
  for (const MediaSpan& span : request.media) {
    const int tokens = span.media->tokens();
    require(tokens <= bounds.embedding_rows, "an image or video needs " + to_string(tokens) +
                                                 " tokens, but this model takes at most " +
                                                 to_string(bounds.embedding_rows));
    require(span.offset >= end && span.first_row == next_row, "the prompt's images are out of order");
    end = span.end();
    next_row = (next_row + span.grid.tokens()) % tokens;
  }
  require(end <= std::ssize(request.prompt) && next_row == 0, "the prompt ends inside an image");
}

void check_pooled_input(const Request& request, const PoolingParams& params, const ModelInfo& model,
                        const PlanBounds& bounds) {
  const auto length = std::ssize(request.prompt);
  require(length <= bounds.context, "the input has " + to_string(length) +
                                        " tokens, but the maximum context length is " + to_string(bounds.context) +
                                        " tokens");
  check_tokens("the input", request.prompt, model.vocabulary);
  require(std::min(params.first_pooled, params.second_text) >= 0 &&
              std::max(params.first_pooled, params.second_text) < length,
          "the input ends before its text begins");
  require(request.choices == 1 && request.media.empty(), "a request that pools has one choice, and text alone");
}

}  // namespace

void check_request(const Request& request, const ModelInfo& model, const PlanBounds& bounds) {
  require(!request.prompt.empty(), "the prompt is empty");
  require(request.pooling.has_value() == (model.pooling != nullptr),
          model.pooling ? "this model does not generate text" : "this model generates text, and does not pool");
  if (request.pooling) {
    check_pooled_input(request, *request.pooling, model, bounds);
    return;
  }
  require(std::ssize(request.prompt) < bounds.context, "the prompt has " + to_string(request.prompt.size()) +
                                                           " tokens, but the maximum context length is " +
                                                           to_string(bounds.context) + " tokens, the reply included");
  check_tokens("the prompt", request.prompt, model.vocabulary);
  check_tokens("the prediction", request.prediction, model.vocabulary);
  require(request.media.empty() || model.vision, "this model takes no images or videos");
  check_media(request, bounds);

  require(request.choices >= 1, "n must be at least 1");
  require(request.constraints.empty() || std::ssize(request.constraints) == request.choices,
          "each choice needs a constraint of its own");
  require(request.max_tokens >= 1, "max_tokens must be at least 1");
  check_token_list("stop_token_ids", request.stop_tokens, model.vocabulary);
  check_top_logprobs("prompt_logprobs", request.prompt_top_logprobs, model.vocabulary);
  check_sampling(request.sampling, model.vocabulary);
}

}  // namespace windlass
