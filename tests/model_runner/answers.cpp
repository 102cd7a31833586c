#include "tests/model_runner/answers.h"

#include <algorithm>
#include <cmath>
#include <future>

namespace windlass {
namespace {

std::future<Event> score(Engine& engine, const Case& expected) {
  Request request{.prompt = expected.prompt, .media = expected.media, .max_tokens = 1};
  request.prompt.insert(request.prompt.end(), expected.tokens.begin(), expected.tokens.end());
  request.prompt_top_logprobs = kMaxTopLogprobs;
  const auto promise = std::make_shared<std::promise<Event>>();
  request.on_event = [promise, scored = std::vector<ScoredToken>()](Event event) mutable {
    if (!event.prompt_tokens.empty()) scored = event.prompt_tokens;
    event.prompt_tokens = scored;
    if (event.finish) promise->set_value(std::move(event));
  };
  engine.submit(std::move(request));
  return promise->get_future();
}

void compare(const Case& expected, const std::vector<ScoredToken>& scored, Answers& answers) {
  const auto note = [&](float actual, float wanted) {
    const float error = std::abs(actual - wanted);
    answers.largest_error = std::isnan(error) ? INFINITY : std::max(answers.largest_error, error);
  };
  for (const ScoredToken& token : scored) answers.logprobs.push_back(token.logprob);
  const std::size_t prompt = expected.prompt_logprobs.size();
  for (std::size_t i = 0; i < prompt; ++i) note(scored.at(i).logprob, expected.prompt_logprobs[i]);
  for (std::size_t i = 0; i < expected.tokens.size(); ++i) {
    const std::vector<TokenLogprob>& top = scored.at(prompt + i).top;
    for (const TokenLogprob& wanted : expected.top[i]) {
      const auto found = std::ranges::find(top, wanted.token, &TokenLogprob::token);
      note(found == top.end() ? NAN : found->logprob, wanted.logprob);
    }
  }
}

}  // namespace

Answers answer_cases(const std::string& fixture, const Model& model, std::unique_ptr<Backend> backend,
                     const PassOptions& passes) {
  EngineOptions options;
  options.max_num_seqs = 8;
  options.max_num_batched_tokens = 37;
  const CachePlan& cache = model.info().cache;
  options.kv_cache_memory_bytes =
      8 * peak_blocks(cache.groups, 256, 256, backend->device().page_size) * cache.block_bytes;
  options.passes = passes;
  Engine engine(model, std::move(backend), options);

  std::vector<std::pair<Case, std::future<Event>>> running;
  for (const std::string& name : case_names(fixture))
    running.emplace_back(load_case(fixture, name, model), std::future<Event>());
  for (auto& [expected, result] : running) result = score(engine, expected);

  Answers answers;
  for (auto& [expected, result] : running) {
    const Event event = result.get();
    if (event.finish == FinishReason::error) return {.largest_error = INFINITY, .failure = event.error};
    compare(expected, event.prompt_tokens, answers);
  }
  return answers;
}

}  // namespace windlass
