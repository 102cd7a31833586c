// What windows and recurrent states hold, and what the prefix cache finds for them.
#include <gtest/gtest.h>

#include <random>

#include "tests/scheduler/simulation.h"

namespace windlass::test {
namespace {

using Groups = std::vector<CacheGroup>;

constexpr int kStepTokens = 256;
constexpr CacheGroup kWholeContext{};
constexpr CacheGroup kWindow{.window = 100, .blocks = 5};
constexpr CacheGroup kState{.is_state = true, .blocks = 30};

SchedulerOptions options_with(Groups groups, std::int64_t blocks) {
  return {.bounds = {.tokens = kStepTokens, .sequences = 8, .logit_rows = 8, .context = 4096, .embedding_rows = 64},
          .paced_tokens = 32,
          .cache = {.groups = std::move(groups), .blocks = blocks, .idle_blocks = blocks},
          .tower = {.stages = 1}};
}

// Extends the prompt with text that depends on the seed.
Request followed_by(Request request, int length, int seed) {
  std::minstd_rand random(seed);
  for (int i = 0; i < length; ++i) request.prompt.push_back(static_cast<TokenId>(random() % 47));
  return request;
}

Reply ask(Simulation& simulation, const Request& request) {
  const RequestId id = simulation.add(request);
  simulation.run();
  for (int choice = 0; choice < request.choices; ++choice) {
    EXPECT_EQ(simulation.reply(id, choice).tokens, simulation.expected(request, choice).tokens);
  }
  return simulation.reply(id);
}

// The pool is too small to keep every window of a long prompt.
class HybridCache : public testing::TestWithParam<Groups> {
 protected:
  Simulation simulation{options_with(GetParam(), 600), 2};
};

INSTANTIATE_TEST_SUITE_P(Groups, HybridCache,
                         testing::Values(Groups{kWindow, kWholeContext}, Groups{kState, kWholeContext}, Groups{kWindow},
                                         Groups{kState, kWindow, kWholeContext}));

TEST_P(HybridCache, ANextTurnRecomputesAtMost32TokensOfTheLastPrompt) {
  Request chat{.max_tokens = 150};
  for (int turn = 1; turn <= 16; ++turn) {
    const auto last_prompt = static_cast<int>(chat.prompt.size());
    chat.prompt.resize(std::max(0, last_prompt - turn));  // the template drops these
    chat = followed_by(chat, turn == 1 ? 2000 : 41 + turn, turn);
    EXPECT_GE(ask(simulation, chat).cached_tokens, last_prompt - 32) << "turn " << turn;
  }
}

TEST_P(HybridCache, TheThirdRequestReusesASystemPromptOfAnyLength) {
  int seed = 0;
  for (const int length : {33, 47, 48, 100, 531, 1999}) {
    for (const int question : {3, 20, 1500}) {
      const Request system = followed_by({.max_tokens = 4}, length, ++seed);
      for (int request = 1; request <= 4; ++request) {
        const int cached = ask(simulation, followed_by(system, question, ++seed)).cached_tokens;
        EXPECT_TRUE(request < 3 || cached >= length - 32) << cached << " of " << length << " before " << question;
      }
    }
  }
}

TEST_P(HybridCache, ChoicesComputeThePromptOnce) {
  ask(simulation, followed_by({.choices = 4, .max_tokens = 1}, 1000, 1));
  EXPECT_LE(simulation.computed_tokens, 1000 + 3 * 32);
}

TEST_P(HybridCache, AFullPoolPreemptsAndFinishesEverything) {
  std::map<RequestId, Request> requests;
  for (int seed = 1; seed <= 8; ++seed) {
    const Request request = followed_by({.max_tokens = 700}, 20, seed);
    requests.emplace(requests.size() + 1, request);
  }
  SchedulerOptions options = options_with(GetParam(), 0);
  options.bounds.context = 720;
  options.cache.blocks = options.cache.least_blocks(720, kStepTokens);
  Simulation tight(options, 2);
  for (const auto& [id, request] : requests) tight.add(request);
  tight.run();
  for (const auto& [id, request] : requests) EXPECT_EQ(tight.reply(id).tokens, tight.expected(request, 0).tokens);
  EXPECT_GT(tight.scheduler.counters().preemptions, 0);
  EXPECT_EQ(tight.scheduler.counters().blocks_in_use, 0);
}

TEST(Windows, PagesBehindThemAreFreedInPrefillToo) {
  Simulation simulation(options_with({kWindow, kWholeContext}, 10000), 2);
  const RequestId id = simulation.add(followed_by({.max_tokens = 96}, 4000, 1));
  while (!simulation.scheduler.idle()) {
    simulation.step();
    const int step_tokens = simulation.reply(id).tokens.empty() ? kStepTokens : 1;
    const std::int64_t window_pages = ceil_div(kWindow.window + step_tokens, 16) + 1;
    ASSERT_LE(simulation.scheduler.counters().blocks_in_use, 4096 / 16 + window_pages * kWindow.blocks);
  }
}

TEST(LongRope, AReplyThatCrossesTheBoundaryIsRecomputedAndSharesNoShortPage) {
  SchedulerOptions options = options_with({kWholeContext}, 600);
  options.long_rope_from = 64;
  Simulation simulation(options, 2);
  const Request opening = followed_by({.max_tokens = 10}, 50, 1);
  ask(simulation, opening);
  EXPECT_EQ(ask(simulation, followed_by(opening, 15, 2)).cached_tokens, 0);
  EXPECT_EQ(ask(simulation, followed_by(opening, 15, 3)).cached_tokens, 48);

  const std::int64_t before = simulation.computed_tokens;
  ask(simulation, followed_by({.max_tokens = 10}, 60, 4));
  EXPECT_EQ(simulation.computed_tokens - before, 64 + 69);
}

TEST(TwoWayImages, AStepExceedsItsBudgetToTakeOneWhole) {
  SchedulerOptions options = options_with({kWindow, kWholeContext}, 600);
  options.two_way_tokens = 60;
  options.bounds.tokens = 8 + 60;
  options.bounds.logit_rows = 8 + 60;
  Simulation simulation(options, 1);
  Request request = followed_by({.max_tokens = 1}, 3, 1);
  append_image(request, simulated_image(1, 6, 10));
  const RequestId id = simulation.add(request);
  int largest_step = 0;
  for (; !simulation.scheduler.idle(); largest_step = std::max(largest_step, simulation.last_step_tokens))
    simulation.step();
  EXPECT_GE(largest_step, 60);
  EXPECT_EQ(simulation.reply(id).tokens, simulation.expected(request, 0).tokens);
}

}  // namespace
}  // namespace windlass::test
