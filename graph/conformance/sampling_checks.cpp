#include <cmath>
#include <cstring>

#include "graph/conformance/trial.h"
#include "graph/sampling.h"

namespace windlass::conformance {
namespace {

constexpr double kLogprobTolerance = 1e-4;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

void compare(Trial& trial, const SampleRow& row, const SampleResult& got, const SampleResult& expected) {
  const std::string where = "the row of slot " + std::to_string(row.slot) + ", ";
  const auto equal = [&](std::int32_t a, std::int32_t b, const std::string& what) {
    trial.record(a == b ? 0 : kInfinity, where + what + " " + std::to_string(a) + " for " + std::to_string(b));
  };
  const auto near = [&](float a, float b) { trial.record(std::fabs(a - b) / kLogprobTolerance, where + "a logprob"); };

  equal(got.non_finite != 0 ? 1 : 0, expected.non_finite, "non-finite flag");
  equal(got.token, expected.token, "token");
  if (expected.non_finite != 0 || row.top_logprobs < 0) return;
  near(got.logprob, expected.logprob);
  equal(got.rank, expected.rank, "rank");
  for (int i = 0; i < row.top_logprobs; ++i) {
    equal(got.top[i].token, expected.top[i].token, "alternative");
    near(got.top[i].logprob, expected.top[i].logprob);
  }
}

// Logits reach the sampler as they do in a step: through a state that another program wrote.
class Sampler {
 public:
  static constexpr int kSlots = 24;

  Sampler(Trial& trial, int vocabulary)
      : trial_(trial),
        vocabulary_(vocabulary),
        history_(state("history", {DType::i32, {trial.size(Symbol::slots, kSlots), vocabulary}})) {
    trial.size(Symbol::rows, kSlots);
  }

  std::vector<float> random_logits(std::size_t rows) { return trial_.normal(rows * vocabulary_, 0, 4); }

  void set_history(std::int32_t slot, const std::vector<HistoryEntry>& entries) {
    const Value list = trial_.integers({trial_.size(Symbol::entries, std::ssize(entries)), 2}, entries);
    trial_.check({windlass::set_history(history_, trial_.integers({1}, std::vector{slot}), list)});
  }

  // Gives each row a slot and a draw of its own.
  void check(std::vector<SampleRow> rows, const std::vector<float>& logits, const std::vector<TokenBias>& biases = {},
             const std::vector<std::uint32_t>& masks = {}) {
    for (int i = 0; i < std::ssize(rows); ++i) {
      rows[i].slot = kSlots - 1 - i;
      rows[i].uniform = static_cast<float>(trial_.random()() >> 8) * 0x1p-24F;
    }
    const TensorType type{DType::f32, {trial_.size(Symbol::rows, std::ssize(rows)), vocabulary_}};
    trial_.run(
        {{"logits", convert(trial_.data(type, std::as_bytes(std::span(logits))), DType::f32), Output::Kind::state}});

    const std::int64_t words = ceil_div(vocabulary_, 32);
    const Value last_tokens = state("last_tokens", {DType::i32, {Symbol::slots}});
    const Value results =
        sample({vocabulary_ - kPadding},
               {state("logits", type), trial_.integers({Symbol::rows, kWordsOf<SampleRow>}, rows),
                trial_.integers({trial_.size(Symbol::entries, std::ssize(biases)), 2}, biases),
                trial_.integers({trial_.size(Symbol::masks, std::ssize(masks) / words), words}, masks), history_,
                last_tokens});
    const auto [got, expected] = trial_.run({{"results", results}});
    for (std::size_t i = 0; i < rows.size(); ++i) compare(trial_, rows[i], result_at(got, i), result_at(expected, i));
    trial_.check({slice(unsqueeze(last_tokens, 1), 1, 0, 1)});
  }

 private:
  static constexpr int kPadding = 5;

  static SampleResult result_at(const Trial::Results& results, std::size_t row) {
    SampleResult result{};
    std::memcpy(&result, &results.at(0).at(row * sizeof result), sizeof result);
    return result;
  }

  Trial& trial_;
  int vocabulary_;
  Value history_;
};

void check_filters(Trial& trial, int vocabulary) {
  Sampler sampler(trial, vocabulary);
  const std::vector<SampleRow> rows{{},
                                    {.top_logprobs = kMaxTopLogprobs},
                                    {.temperature = 1, .top_logprobs = 0},
                                    {.temperature = 0.7F, .top_p = 0.9F, .top_logprobs = 3},
                                    {.temperature = 1.2F, .top_k = 40},
                                    {.temperature = 2, .top_k = 600, .top_p = 0.8F},
                                    {.temperature = 1.5F, .min_p = 0.05F},
                                    {.temperature = 1.5F, .top_k = 20, .top_p = 0.95F, .min_p = 0.02F},
                                    {.temperature = 1, .top_k = 1, .top_logprobs = 5},
                                    {.temperature = 1, .top_k = vocabulary + 1},
                                    {.temperature = 1, .top_p = 1e-30F},
                                    {.temperature = 1e-5F},
                                    {.temperature = 1e-40F},
                                    {.scored_token = 77, .top_logprobs = 2}};
  sampler.check(rows, sampler.random_logits(rows.size()));
  sampler.check({rows[3]}, sampler.random_logits(1));
  sampler.check({rows[0]}, sampler.random_logits(1));
}

void check_edge_rows(Trial& trial) {
  constexpr int kVocabulary = 1003;
  Sampler sampler(trial, kVocabulary);
  std::vector<float> logits = sampler.random_logits(8);
  const auto at = [&](int row, TokenId token) -> float& { return logits[row * kVocabulary + token]; };
  at(0, 900) = at(0, 31) = at(0, 500) = 50;
  at(1, kVocabulary - 1) = 50;
  at(2, kVocabulary - 2) = 50;
  at(3, 640) = std::numeric_limits<float>::quiet_NaN();
  at(4, 3) = kInfinity;
  at(5, 10) = 50;
  std::vector<std::uint32_t> masks(2 * ceil_div(kVocabulary, 32));
  masks[40] = 0x80000011U;
  sampler.check({{.top_logprobs = 4},
                 {.top_logprobs = 1},
                 {.temperature = 1},
                 {},
                 {.temperature = 1},
                 {.first_bias = 1, .bias_count = 2, .top_logprobs = 1},
                 {.mask = 1},
                 {.temperature = 1, .top_p = 0.9F, .mask = 1}},
                logits, {{5, 100}, {10, -kInfinity}, {700, 30}}, masks);
}

// Hundreds of tokens share each logit, so every cut falls among equals.
void check_ties(Trial& trial) {
  Sampler sampler(trial, 4099);
  std::vector<SampleRow> rows{{.top_logprobs = kMaxTopLogprobs},
                              {.temperature = 1, .top_k = 3},
                              {.temperature = 9, .top_k = 500},
                              {.temperature = 9, .top_p = 0.5F},
                              {.temperature = 1e30F}};
  std::vector<float> logits = sampler.random_logits(rows.size());
  for (float& logit : logits) logit = std::min(std::round(logit), 6.0F);
  sampler.check(rows, logits);
}

void check_penalties(Trial& trial) {
  constexpr int kVocabulary = 1003;
  Sampler sampler(trial, kVocabulary);
  std::vector<float> logits(std::size_t{3} * kVocabulary, -40);
  for (int row = 0; row < 3; ++row) {
    for (TokenId token = 0; token < 6; ++token)
      logits[row * kVocabulary + 100 * token] = (row == 1 ? -3.0F : 9.0F) - 0.37F * token;
    sampler.set_history(Sampler::kSlots - 1 - row, {{100, 9}, {200, 9}});
    sampler.set_history(Sampler::kSlots - 1 - row, {{0, kInPrompt}, {300, kInPrompt + 2}, {400, 1}});
  }
  for (int step = 0; step < 4; ++step) {
    sampler.check({{.penalised = 1, .repetition_penalty = 1.5F},
                   {.penalised = 1, .repetition_penalty = 1.5F},
                   {.penalised = 1, .frequency_penalty = 0.3F, .presence_penalty = 0.2F}},
                  logits);
  }
}

}  // namespace

void spot_check_sampling(Trial& trial) { check_filters(trial, 1003); }

void add_sampling_checks(Checks& checks) {
  checks.push_back({"sample/filters", [](Trial& trial) { check_filters(trial, 1003); }});
  checks.push_back({"sample/wide", [](Trial& trial) { check_filters(trial, 49152); }});
  checks.push_back({"sample/edge_rows", check_edge_rows});
  checks.push_back({"sample/ties", check_ties});
  checks.push_back({"sample/penalties", check_penalties});
}

}  // namespace windlass::conformance
