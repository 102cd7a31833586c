// The scheduler's policy, case by case.
#include <gmock/gmock.h>

#include "tests/scheduler/simulation.h"

namespace windlass::test {
namespace {

SchedulerOptions roomy() {
  return {.bounds = {.tokens = 64, .sequences = 8, .logit_rows = 8, .context = 512, .embedding_rows = 64},
          .paced_tokens = 16,
          .cache = {.page_size = 4, .blocks = 256, .idle_blocks = 256},
          .position_axes = 3,
          .tower = {.stages = 4}};
}

Request text(int length, int max_tokens, TokenId first = 0) {
  Request request{.max_tokens = max_tokens};
  for (int i = 0; i < length; ++i) request.prompt.push_back((first + i) % 47);
  return request;
}

Request about(const std::shared_ptr<const Media>& image, TokenId question) {
  Request request = text(6, 2);
  append_image(request, image);
  request.prompt.insert(request.prompt.end(), 5, question);
  return request;
}

class SchedulerTest : public testing::TestWithParam<int> {
 protected:
  // Runs it to the end, and checks its tokens.
  static Reply ask(Simulation& simulation, const Request& request) {
    const RequestId id = simulation.add(request);
    simulation.run();
    for (int choice = 0; choice < request.choices; ++choice) {
      EXPECT_EQ(simulation.reply(id, choice).tokens, simulation.expected(request, choice).tokens);
    }
    return simulation.reply(id);
  }

  Simulation simulation{roomy(), GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Depth, SchedulerTest, testing::Values(1, 2));

TEST_P(SchedulerTest, AFullyCachedPromptStillComputesItsLastToken) {
  EXPECT_EQ(ask(simulation, text(16, 1)).cached_tokens, 0);
  EXPECT_EQ(ask(simulation, text(16, 1)).cached_tokens, 12);
  EXPECT_EQ(ask(simulation, text(17, 1)).cached_tokens, 16);
}

TEST_P(SchedulerTest, TheNextTurnOfAChatFindsTheReply) {
  Request request = text(10, 11);
  const Reply reply = ask(simulation, request);
  request.prompt.insert(request.prompt.end(), reply.tokens.begin(), reply.tokens.end());
  EXPECT_EQ(ask(simulation, request).cached_tokens, 20);
}

TEST_P(SchedulerTest, SaltsSeparatePrefixes) {
  Request request = text(17, 1);
  ask(simulation, request);
  request.cache_salt = "a";
  EXPECT_EQ(ask(simulation, request).cached_tokens, 0);
  EXPECT_EQ(ask(simulation, request).cached_tokens, 16);
}

TEST_P(SchedulerTest, PromptLogprobsSkipTheLookup) {
  Request request = text(30, 1);
  ask(simulation, request);
  request.prompt_top_logprobs = 0;
  const Reply reply = ask(simulation, request);
  EXPECT_EQ(reply.cached_tokens, 0);
  EXPECT_EQ(reply.prompt_logprobs.size(), 29);
}

TEST_P(SchedulerTest, ChoicesShareThePromptEvenWithPrefixCachingOff) {
  SchedulerOptions options = roomy();
  options.prefix_caching = false;
  Simulation uncached(options, GetParam());
  Request request = text(101, 1);
  request.choices = 20;  // more than there are slots, so the first has ended before the last begins
  ask(uncached, request);
  EXPECT_EQ(uncached.computed_tokens, 101 + 19);
  EXPECT_EQ(ask(uncached, request).cached_tokens, 0);
  EXPECT_EQ(uncached.computed_tokens, 2 * (101 + 19));
}

TEST_P(SchedulerTest, AnotherImageOfTheSameSizeSharesNothingFromItOn) {
  ask(simulation, about(simulated_image(1, 2, 4), 7));
  EXPECT_EQ(ask(simulation, about(simulated_image(2, 2, 4), 7)).cached_tokens, 4);
}

TEST_P(SchedulerTest, AHitThatCoversAnImageSkipsTheTowerAfterItsEmbeddingsAreGone) {
  ask(simulation, about(simulated_image(1, 8, 8), 7));
  ask(simulation, about(simulated_image(2, 8, 8), 7));
  EXPECT_EQ(ask(simulation, about(simulated_image(1, 8, 8), 7)).cached_tokens, 72);
  EXPECT_EQ(simulation.scheduler.counters().media_encoded, 2);
}

TEST_P(SchedulerTest, ImagesOfOneRequestNeedNotFitTheEmbeddingCacheTogether) {
  Request request = text(3, 4);
  for (int image = 0; image < 4; ++image) append_image(request, simulated_image(image, 7, 8));
  ask(simulation, request);
  EXPECT_EQ(simulation.scheduler.counters().media_encoded, 4);
}

TEST_P(SchedulerTest, ALoneImageGetsItsFirstTokenFromOneStep) {
  Request request = about(simulated_image(1, 4, 8), 7);
  request.max_tokens = 1;
  ask(simulation, request);
  EXPECT_EQ(simulation.scheduler.counters().steps, 1);
}

TEST_P(SchedulerTest, AStreamGetsATokenEveryShortStepWhileAPromptAndAnImageArrive) {
  const RequestId stream = simulation.add(text(3, 100));
  simulation.step();
  simulation.step();
  const RequestId image = simulation.add(about(simulated_image(1, 8, 8), 7));
  const RequestId prompt = simulation.add(text(300, 1, 9));
  while (!simulation.reply(image).finish || !simulation.reply(prompt).finish) {
    const std::size_t before = simulation.reply(stream).tokens.size();
    simulation.step();
    ASSERT_EQ(simulation.reply(stream).tokens.size(), before + 1);
    ASSERT_LE(simulation.last_step_tokens, roomy().paced_tokens);
  }
}

TEST_P(SchedulerTest, ShortPromptsPassALongOneWithoutStarvingIt) {
  const RequestId long_one = simulation.add(text(480, 1));
  simulation.step();
  const RequestId first_short = simulation.add(text(10, 1, 5));
  for (int step = 0; step < 480 / 32; ++step) {
    for (TokenId first = 0; first < 6; ++first) simulation.add(text(3, 1, first));
    simulation.step();
    if (step == 1) {
      EXPECT_TRUE(simulation.reply(first_short).finish);
    }
  }
  EXPECT_TRUE(simulation.reply(long_one).finish);
}

TEST_P(SchedulerTest, AFewThatFitPassAPromptThatIsShortOfPages) {
  simulation.add(text(400, 100, 1));
  simulation.add(text(400, 100, 2));
  for (int step = 0; step < 40; ++step) simulation.step();
  const RequestId blocked = simulation.add(text(300, 1, 3));
  for (int index = 0; index < 12; ++index) simulation.add(text(4, 1, 4 + index));
  for (int step = 0; step < 20; ++step) simulation.step();
  for (int index = 0; index <= 12; ++index)
    EXPECT_EQ(simulation.reply(blocked + index).finish.has_value(), index >= 1 && index <= 8) << index;
  simulation.run();
  EXPECT_EQ(simulation.reply(blocked).finish, FinishReason::length);
}

TEST_P(SchedulerTest, AShortChatWaitsForNoRequestThatHasEverySlotOrPage) {
  Request choices = text(10, 300);
  choices.choices = 128;
  std::vector<Request> short_prompts;
  std::vector<Request> long_prompts;
  for (TokenId first = 0; first < 512; ++first) {
    short_prompts.push_back(text(10, 300, first));
    long_prompts.push_back(text(64, 1, first));
    long_prompts.back().cache_salt = std::to_string(first);
  }
  for (const std::vector<Request>& party : {std::vector{choices}, short_prompts, long_prompts}) {
    for (const int steps_before : {10, 150}) {
      Simulation busy(roomy(), GetParam());
      busy.add_party(party);
      for (int step = 0; step < steps_before; ++step) busy.step();
      const RequestId chat = busy.add(text(7, 1, 20));
      for (int step = 0; step < 5; ++step) busy.step();
      EXPECT_EQ(busy.reply(chat).tokens, busy.expected(text(7, 1, 20), 0).tokens);
    }
  }
}

TEST_P(SchedulerTest, TwoLargeRequestsComeToShareTheSlotsEvenly) {
  Request request = text(10, 100);
  request.choices = 16;
  simulation.add(request);
  for (int step = 0; step < 5; ++step) simulation.step();
  const RequestId second = simulation.add(request);
  for (int step = 0; step < 30; ++step) simulation.step();
  for (int choice = 0; choice < 16; ++choice) EXPECT_EQ(simulation.reply(second, choice).tokens.empty(), choice >= 4);
  EXPECT_EQ(simulation.scheduler.counters().preemptions, 4);
}

TEST_P(SchedulerTest, APausedRequestGetsNoTokensAndYieldsItsSlot) {
  SchedulerOptions options = roomy();
  options.bounds.sequences = 1;
  Simulation narrow(options, GetParam());
  const RequestId paused = narrow.add(text(10, 50));
  for (int step = 0; step < 5; ++step) narrow.step();
  narrow.pause(paused, true);
  const RequestId other = narrow.add(text(10, 20, 5));
  for (int step = 0; step < 60; ++step) narrow.step();
  EXPECT_EQ(narrow.reply(paused).tokens.size(), 5);
  EXPECT_TRUE(narrow.reply(other).finish);
  narrow.run();
  EXPECT_EQ(narrow.reply(paused).tokens, narrow.expected(text(10, 50), 0).tokens);
}

TEST_P(SchedulerTest, ACancelledImageLeavesTheTower) {
  SchedulerOptions options = roomy();
  options.cells_per_token = 0.01;
  Simulation slow(options, GetParam());
  const RequestId id = slow.add(about(simulated_image(1, 8, 8), 7));
  slow.step();
  slow.scheduler.cancel(id);
  ask(slow, about(simulated_image(2, 8, 8), 7));
  EXPECT_EQ(slow.reply(id).finish, FinishReason::cancelled);
  EXPECT_EQ(slow.scheduler.counters().media_encoded, 1);
}

TEST_P(SchedulerTest, AThousandImagesWithCancellationsLeaveNothingHeld) {
  for (int image = 0; image < 1000; ++image) {
    const RequestId id = simulation.add(about(simulated_image(image, 4, 1 + image % 8), 7));
    simulation.step();
    if (image % 3 == 0) simulation.scheduler.cancel(id - image % 2);
  }
  simulation.run();
  EXPECT_EQ(simulation.scheduler.counters().blocks_in_use, 0);
  ask(simulation, about(simulated_image(0, 8, 8), 7));  // needs every row of the embedding cache
}

TEST_P(SchedulerTest, IdlePagesAreRecycledBeforeNewMemoryIsTouched) {
  SchedulerOptions options = roomy();
  options.cache.idle_blocks = 10;
  Simulation lazy(options, GetParam());
  for (TokenId first = 0; first < 40; ++first) ask(lazy, text(19, 1, first));
  EXPECT_LT(lazy.highest_block, 10 + 5 + 1);
  EXPECT_EQ(ask(lazy, text(19, 1, 38)).cached_tokens, 16);
}

TEST(Scheduler, NonFiniteLogitsFailThatRequestAloneAndEvictItsPages) {
  Scheduler scheduler(roomy());
  scheduler.add(1, text(17, 4));
  scheduler.add(2, text(17, 1, 5));
  ASSERT_EQ(scheduler.plan().chunks.size(), 2);
  scheduler.record(std::array<SampleResult, 2>{{{.non_finite = 1}, {.token = 3}}});
  const std::vector<Delivery> events = scheduler.take_events();
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].event.finish, FinishReason::error);
  EXPECT_TRUE(events[0].event.tokens.empty());
  EXPECT_THAT(events[0].event.error, testing::ContainsRegex("--dtype.*--activations-scale-factor"));
  EXPECT_EQ(events[1].event.finish, FinishReason::length);

  scheduler.add(3, text(17, 4));
  scheduler.add(4, text(17, 1, 5));
  const Plan& plan = scheduler.plan();
  EXPECT_EQ(plan.chunks[0].past, 0);
  EXPECT_EQ(plan.chunks[1].past, 16);
}

TEST(Scheduler, PagesAreHeldUntilTheLastStepNamingThemIsRecorded) {
  Scheduler scheduler(roomy());
  scheduler.add(1, text(7, 9));
  scheduler.plan();
  EXPECT_TRUE(scheduler.plan().chunks.at(0).tokens.empty()) << "the second step reads its token on the device";
  scheduler.cancel(1);
  scheduler.record(std::array<SampleResult, 1>{});
  EXPECT_EQ(scheduler.counters().blocks_in_use, 2);
  scheduler.record(std::array<SampleResult, 1>{});
  EXPECT_EQ(scheduler.counters().blocks_in_use, 0);
  EXPECT_EQ(scheduler.take_events().size(), 1);
}

}  // namespace
}  // namespace windlass::test
