// Sampling, penalties, stops and constraints through the whole engine, with one and two steps in flight.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>

#include "tests/scheduler/rig.h"

namespace windlass::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Allows only the successor of the last token, and fails after `last`. It notes what had run when each mask was taken.
class Counting final : public TokenConstraint {
 public:
  Counting(int vocabulary, TokenId first, TokenId last) : words_(ceil_div(vocabulary, 32)), next_(first), last_(last) {}

  void advance(TokenId token) override {
    EXPECT_EQ(token, next_);
    ++next_;
  }
  std::span<const std::uint32_t> mask() override {
    if (on_mask) on_mask();
    if (next_ > last_) return {};
    std::ranges::fill(words_, 0);
    words_[next_ / 32] = 1U << next_ % 32;
    return words_;
  }

  std::function<void()> on_mask;

 private:
  std::vector<std::uint32_t> words_;
  TokenId next_;
  TokenId last_;
};

// Allows any token, but has no mask after the third until it is let go.
class Stuck final : public TokenConstraint {
 public:
  explicit Stuck(int vocabulary) : words_(ceil_div(vocabulary, 32), ~0U) {}

  void advance(TokenId /*token*/) override { ++tokens_; }
  bool has_mask() const override { return tokens_ < 3 || let_go; }
  bool is_slow() const override { return was_late_; }
  bool wait_for_mask(std::chrono::steady_clock::time_point /*deadline*/) override {
    was_late_ = was_late_ || !has_mask();
    return has_mask();
  }
  std::span<const std::uint32_t> mask() override { return words_; }

  std::atomic<bool> let_go = false;

 private:
  std::vector<std::uint32_t> words_;
  int tokens_ = 0;
  bool was_late_ = false;
};

class Sampling : public testing::TestWithParam<int> {
 protected:
  Request hot(std::uint64_t seed, int max_tokens = 12) const {
    Request request = request_for(text, max_tokens);
    request.sampling.temperature = 3;
    request.sampling.seed = seed;
    return request;
  }
  Request constrained(TokenId first, TokenId last, int max_tokens) const {
    Request request = hot(1, max_tokens);
    request.constraints = {std::make_shared<Counting>(rig.model().info().vocabulary, first, last)};
    return request;
  }

  Rig rig{{.depth = GetParam()}};
  Case text = rig.load("text");
};

INSTANTIATE_TEST_SUITE_P(Depth, Sampling, testing::Values(1, 2));

TEST_P(Sampling, ASeedDrawsTheSameBesideOtherTraffic) {
  const Answer alone = rig.ask(hot(42));
  const auto tickets = rig.submit_together({hot(1, 5), hot(42), hot(2, 20)});
  EXPECT_EQ(rig.wait(tickets[1]), alone);
  EXPECT_NE(rig.ask(hot(43)).tokens, alone.tokens);
}

TEST_P(Sampling, SeededChoicesAreIndependentAndRepeatable) {
  Request request = hot(42);
  request.choices = 3;
  const RequestId first = rig.submit(request);
  const RequestId second = rig.submit(request);
  std::set<std::vector<TokenId>> distinct;
  for (int choice = 0; choice < 3; ++choice) {
    EXPECT_EQ(rig.wait(first, choice), rig.wait(second, choice));
    distinct.insert(rig.wait(first, choice).tokens);
  }
  EXPECT_EQ(distinct.size(), 3);
}

TEST_P(Sampling, DrawsFollowTheReportedProbabilities) {
  constexpr int kDraws = 600;
  Request request = hot(7, 1);
  request.sampling.temperature = 1;
  request.choices = kDraws;
  const RequestId ticket = rig.submit(request);
  int likeliest = 0;
  for (int choice = 0; choice < kDraws; ++choice) likeliest += rig.wait(ticket, choice).tokens[0] == text.tokens[0];
  const double p = std::exp(text.logprobs[0]);
  EXPECT_NEAR(likeliest, kDraws * p, 4 * std::sqrt(kDraws * p * (1 - p)));
}

TEST_P(Sampling, ExtremeSettingsAreGreedyAndReportLogprobsFromBeforeFiltering) {
  const std::vector<SamplingParams> settings{
      {.temperature = 1e-5F}, {.temperature = 1e-40F}, {.top_p = 1e-9F}, {.top_p = 0}, {.top_k = 1}, {.min_p = 1}};
  for (const SamplingParams& params : settings) {
    Request request = request_for(text);
    request.sampling = params;
    request.sampling.top_logprobs = 5;
    EXPECT_LT(error_against(text, rig.ask(request)), 0.005F);
  }
}

TEST_P(Sampling, PaddingIdsAreNeverSampled) {
  Rig narrow({.engine = {.usable_tokens = 10}, .depth = GetParam()});
  Request request = hot(1, 40);
  request.sampling.logit_bias = {{11, 100}};
  EXPECT_THAT(narrow.ask(request).tokens, testing::AllOf(testing::SizeIs(40), Each(testing::Lt(10))));
}

TEST_P(Sampling, AStopTokenEndsTheChoiceAndNothingDrawnPastItShows) {
  Request request = request_for(text);
  request.sampling.logit_bias = {{5, 100}};
  request.stop_tokens = {9, 5, 5};
  const Answer answer = rig.ask(request);
  EXPECT_THAT(answer.tokens, ElementsAre(5));
  EXPECT_EQ(answer.finish, FinishReason::stop);
  EXPECT_EQ(rig.settle().generated_tokens, 1);
}

TEST_P(Sampling, MinTokensOutranksABiasTowardsTheStop) {
  Request request = request_for(text);
  request.sampling.logit_bias = {{5, 100}, {6, 50}};
  request.stop_tokens = {5};
  request.min_tokens = 3;
  EXPECT_THAT(rig.ask(request).tokens, ElementsAre(6, 6, 6, 5));
}

TEST_P(Sampling, PresencePenaltyCountsTheReplyAndRepetitionPenaltyThePromptToo) {
  Request request{.prompt = {5, 6}, .sampling = {.temperature = 0}, .max_tokens = 3};
  request.sampling.logit_bias = {{5, 4000}, {7, 3000}, {8, 2000}, {9, 1000}};
  request.sampling.presence_penalty = 1e4F;
  EXPECT_THAT(rig.ask(request).tokens, ElementsAre(5, 7, 8));
  rig.settle();
  EXPECT_THAT(rig.ask(request).tokens, ElementsAre(5, 7, 8)) << "the slot kept the last request's history";
  request.sampling.presence_penalty = 0;
  request.sampling.repetition_penalty = 100;
  EXPECT_THAT(rig.ask(request).tokens, ElementsAre(7, 8, 9));
}

TEST_P(Sampling, PromptLogprobsStayWithinTheBudgetOfLogitRows) {
  const Case longer = rig.load("conversation");
  std::int64_t most_rows = 0;
  rig.hook([&](const std::string& program, windlass::Run& run) {
    if (program == "text") most_rows = std::max(most_rows, run.extents[Symbol::rows]);
  });
  Request request = request_for(longer);
  request.prompt_top_logprobs = 1;
  const Answer answer = rig.ask(request);
  EXPECT_EQ(answer.prompt_logprobs.size(), longer.prompt.size() - 1);
  EXPECT_LT(error_against(longer, answer), 0.005F);
  EXPECT_LT(most_rows, std::ssize(longer.prompt));
}

TEST_P(Sampling, EachMaskFollowsFromTheTokenBeforeAndLeavesNeighboursAlone) {
  const auto tickets = rig.submit_together({constrained(30, 99, 5), request_for(text), constrained(62, 99, 3)});
  EXPECT_THAT(rig.wait(tickets[0]).tokens, ElementsAre(30, 31, 32, 33, 34));
  EXPECT_LT(error_against(text, rig.wait(tickets[1])), 0.005F);
  EXPECT_THAT(rig.wait(tickets[2]).tokens, ElementsAre(62, 63, 64));
}

TEST_P(Sampling, AMaskIsAwaitedOnlyOnceItsForwardRunIsEnqueued) {
  int forward_runs = 0;
  std::vector<int> runs_at_each_mask;
  rig.hook([&](const std::string& program, windlass::Run&) { forward_runs += program == "text"; });
  const Request request = constrained(30, 99, 4);
  static_cast<Counting&>(*request.constraints[0]).on_mask = [&] { runs_at_each_mask.push_back(forward_runs); };
  rig.ask(request);
  EXPECT_THAT(runs_at_each_mask, ElementsAre(1, 2, 3, 4));
}

TEST_P(Sampling, AMaskThatDoesNotComeHoldsUpOnlyItsOwnSequenceAndChangesNoToken) {
  Request request = hot(5);
  request.sampling.frequency_penalty = 1;
  const Answer free = rig.ask(request);
  const auto stuck = std::make_shared<Stuck>(rig.model().info().vocabulary);
  request.constraints = {stuck};
  const auto tickets = rig.submit_together({request, hot(6, 40)});
  EXPECT_EQ(rig.wait(tickets[1]).tokens.size(), 40);
  stuck->let_go = true;
  EXPECT_EQ(rig.wait(tickets[0]), free);
}

TEST_P(Sampling, AFailedConstraintFailsItsRequestAlone) {
  const auto tickets = rig.submit_together({constrained(30, 31, 5), request_for(text)});
  EXPECT_THAT(rig.wait(tickets[0]).tokens, ElementsAre(30, 31));
  EXPECT_THAT(rig.wait(tickets[0]).error, HasSubstr("grammar"));
  EXPECT_LT(error_against(text, rig.wait(tickets[1])), 0.005F);
}

TEST_P(Sampling, AGrammarThatCanOnlyEndOutranksMinTokens) {
  Request request = constrained(30, 31, 9);
  request.stop_tokens = {31};
  request.min_tokens = 5;
  const Answer answer = rig.ask(request);
  EXPECT_THAT(answer.tokens, ElementsAre(30, 31));
  EXPECT_EQ(answer.finish, FinishReason::stop);
}

}  // namespace
}  // namespace windlass::test
