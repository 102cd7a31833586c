#include <gmock/gmock.h>

#include <numeric>

#include "scheduler/draft_policy.h"
#include "tests/scheduler/simulation.h"

namespace windlass {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<TokenId> guessed(Drafter& drafter, const std::vector<TokenId>& tokens, int most) {
  std::vector<TokenId> guesses;
  for (const Guess& guess : drafter.guess(tokens, most)) guesses.push_back(guess.token);
  return guesses;
}

TEST(NgramDrafter, GuessesWhatFollowedTheLongestMatch) {
  const Request request{.prompt = {1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 8}};
  const auto drafter = make_ngram_drafter(request);
  std::vector<TokenId> tokens = request.prompt;
  EXPECT_THAT(guessed(*drafter, tokens, 3), IsEmpty());
  tokens.insert(tokens.end(), {1, 2, 3, 4});
  EXPECT_THAT(guessed(*drafter, tokens, 3), ElementsAre(5, 6, 9));
  tokens.push_back(0);
  EXPECT_THAT(guessed(*drafter, tokens, 3), IsEmpty());
}

TEST(NgramDrafter, RepeatsACycle) {
  const Request request{.prompt = {1, 2, 1, 2}};
  EXPECT_THAT(guessed(*make_ngram_drafter(request), request.prompt, 5), ElementsAre(1, 2, 1, 2, 1));
}

TEST(NgramDrafter, FollowsAPredictionPastAnEdit) {
  const Request request{.prompt = {9}, .prediction = {1, 2, 3, 4, 5, 6, 7}};
  const auto drafter = make_ngram_drafter(request);
  EXPECT_THAT(guessed(*drafter, {9, 1}, 2), ElementsAre(2, 3));
  EXPECT_THAT(guessed(*drafter, {9, 1, 2, 8, 4, 5}, 9), ElementsAre(6, 7));
  EXPECT_TRUE(drafter->guess(std::vector{9, 1, 2, 8, 4, 5}, 1).front().from_prediction);
}

TEST(NgramDrafter, LearnsThatShortMatchesFail) {
  const Request request{.prompt = {1, 2, 3, 1, 2}, .max_tokens = 200};
  const auto drafter = make_ngram_drafter(request);
  std::vector<TokenId> tokens = request.prompt;
  const float at_first = drafter->guess(tokens, 1).front().chance;
  for (TokenId other = 10; other < 40; ++other) tokens.insert(tokens.end(), {other, 1, 2});
  EXPECT_LT(drafter->guess(tokens, 1).front().chance, at_first / 4);
}

std::size_t drafts_kept(const DraftPolicy& policy, int streams, float chance) {
  std::vector guesses(streams, std::vector<Guess>(15, {.chance = chance}));
  policy.choose(guesses, 32);
  return std::transform_reduce(guesses.begin(), guesses.end(), std::size_t{0}, std::plus(),
                               [](const std::vector<Guess>& own) { return own.size(); });
}

TEST(DraftPolicy, DraftsLessAsGuessesWorsenOrTheStepFills) {
  const DraftPolicy policy({.row = 0.1});
  EXPECT_EQ(drafts_kept(policy, 1, 0.99F), 15);
  EXPECT_EQ(drafts_kept(policy, 1, 0.5F), 2);
  EXPECT_EQ(drafts_kept(policy, 1, 0.05F), 0);
  EXPECT_EQ(drafts_kept(policy, 16, 0.5F), 0);
  EXPECT_EQ(drafts_kept(policy, 16, 0.99F), 32);
}

TEST(DraftPolicy, LearnsWhatARowCostsAndForgetsABadSpell) {
  DraftPolicy policy({.row = 0.1});
  policy.observe({1, 0, 0.010});
  for (int step = 0; step < 50; ++step) policy.observe({1, 4, 0.050});
  EXPECT_EQ(drafts_kept(policy, 1, 0.45F), 0);
  for (int step = 0; step < 2000; ++step) policy.observe({1, 0, 0.010});
  EXPECT_EQ(drafts_kept(policy, 1, 0.45F), 2);
}

TEST(DraftPolicy, AsksForAPlainStepToMeasureAgainst) {
  DraftPolicy policy({.row = 0.1});
  int steps = 0;
  for (; !policy.wants_plain_step(1) && steps < 100; ++steps) policy.observe({1, 4, 0.050});
  EXPECT_THAT(steps, ::testing::AllOf(::testing::Gt(4), ::testing::Lt(100)));
  policy.observe({1, 0, 0.010});
  EXPECT_FALSE(policy.wants_plain_step(1));
}

TEST(DraftPolicy, AStallOutweighsAPoorGuessInAShortStep) {
  DraftPolicy policy({.row = 0.01, .stall_seconds = 0.0002});
  policy.observe({1, 0, 0.010});
  EXPECT_GT(drafts_kept(policy, 1, 0.2F), 0);
  for (int step = 0; step < 50; ++step) policy.observe({1, 0, 0.0005});
  EXPECT_EQ(drafts_kept(policy, 1, 0.2F), 0);
  EXPECT_GT(drafts_kept(policy, 1, 0.7F), 0);
}

bool passes_pay(const DraftPolicy& policy, int streams, double chance, double rows = 1) {
  std::vector prospects(streams, DraftPolicy::Prospect{.chance = chance, .rows = rows});
  policy.choose_pass(prospects, streams, 32, 1, 0);
  return !prospects.empty();
}

TEST(DraftPolicy, APassMustPayForItselfAndForCatchingUp) {
  DraftPolicy policy({.row = 0.1, .pass = 0.4});
  EXPECT_TRUE(passes_pay(policy, 1, 0.7));
  EXPECT_FALSE(passes_pay(policy, 1, 0.4));
  EXPECT_FALSE(passes_pay(policy, 1, 0.7, 20));
  EXPECT_FALSE(passes_pay(policy, 16, 0.7));
  policy.observe({1, 0, 0.010});
  for (int pass = 0; pass < 50; ++pass) policy.observe_pass({1, 0, 0.001});
  EXPECT_TRUE(passes_pay(policy, 1, 0.4));
}

TEST(SyntheticDrafter, IsRightAtTheRateSet) {
  const Request request{.prompt = {1, 2}};
  const auto drafter = make_synthetic_drafter(request, 0, 0.7);
  std::vector<TokenId> tokens{1, 2, 7};
  int right = 0;
  for (; tokens.size() < 2003; tokens.push_back(7)) right += guessed(*drafter, tokens, 1).front() == 7 ? 1 : 0;
  EXPECT_NEAR(right, 1400, 60);
}

TEST(Pipeline, KeepsTwoStepsInFlightWhileNothingIsAccepted) {
  constexpr int kTokens = 300;
  for (const int streams : {1, 8}) {
    test::Simulation simulation(
        {.bounds = {.tokens = 64, .sequences = 8, .logit_rows = 64, .context = 512, .draft_rows = 32},
         .paced_tokens = 64,
         .cache = {.blocks = 256},
         .speculation = {[](const Request& request, int choice) { return make_synthetic_drafter(request, choice, 0); }},
         .draft_costs = {.row = 0.01, .stall_seconds = 0.0002}},
        2);
    simulation.add({.prompt = {1, 2, 3}, .choices = streams, .max_tokens = kTokens});
    simulation.run();
    EXPECT_GT(simulation.scheduler.counters().drafts, 0);
    EXPECT_GT(simulation.queued_steps, kTokens * 8 / 10);
  }
}

}  // namespace
}  // namespace windlass
