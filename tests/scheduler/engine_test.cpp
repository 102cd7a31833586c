// The engine's limits, and what it does when a client leaves or the device fails.
#include <gmock/gmock.h>

#include <cmath>
#include <future>

#include "tests/scheduler/rig.h"

namespace windlass::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

Request repeated(TokenId token, int length, int max_tokens) {
  return {.prompt = std::vector<TokenId>(length, token), .sampling = {.top_logprobs = 1}, .max_tokens = max_tokens};
}

// Holds the engine's thread inside its next forward run.
class Gate {
 public:
  RunHook hook() {
    return [this](const std::string& program, Run&) {
      if (program != "text" || std::exchange(passed_, true)) return;
      reached_.set_value();
      opened_.get_future().wait();
    };
  }
  void wait_until_reached() { reached_.get_future().wait(); }
  void open() { opened_.set_value(); }

 private:
  bool passed_ = false;
  std::promise<void> reached_;
  std::promise<void> opened_;
};

// Throws from `failures` runs of `failing`, after letting `skip` pass.
RunHook fail_runs(const std::string& failing, int skip, int failures) {
  return [=](const std::string& program, Run&) mutable {
    if (program == failing && skip-- <= 0 && failures-- > 0) throw std::runtime_error("injected fault");
  };
}

class EngineTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Depth, EngineTest, testing::Values(1, 2));

TEST_P(EngineTest, ConcurrentRequestsInOddChunksMatchTransformers) {
  for (const char* fixture : {"llama", "qwen2", "qwen2_5_vl", "idefics3"}) {
    Rig rig({.fixture = fixture, .engine = {.max_num_batched_tokens = 37}, .depth = GetParam()});
    std::vector<Case> cases;
    std::vector<Request> requests;
    for (const std::string& name : case_names(fixture))
      requests.push_back(request_for(cases.emplace_back(rig.load(name))));
    const auto tickets = rig.submit_together(requests);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      EXPECT_LT(error_against(cases[i], rig.wait(tickets[i])), 0.005F) << fixture << " case " << i;
    }
  }
}

TEST_P(EngineTest, GrowingRequestsFillThePoolAndAllFinishUnchanged) {
  Rig rig({.pool_tokens = 256, .depth = GetParam()});
  const std::vector requests{repeated(1, 9, 90), repeated(2, 9, 90), repeated(3, 9, 90), repeated(4, 9, 90)};
  const auto tickets = rig.submit_together(requests);
  EXPECT_GT(rig.settle().preemptions, 0);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(rig.wait(tickets[i]).tokens.size(), 90);
    EXPECT_EQ(rig.wait(tickets[i]), rig.ask(requests[i]));
  }
}

TEST_P(EngineTest, APromptPastThePoolIsRefusedAndALoneRequestEndsWhereThePoolDoes) {
  std::string warning;
  Rig rig(
      {.engine = {.warn = [&](const std::string& text) { warning = text; }}, .pool_tokens = 64, .depth = GetParam()});
  EXPECT_THAT(warning, HasSubstr("the context shrinks to 64 tokens"));
  EXPECT_EQ(rig.engine().limits().max_model_len, 64);
  EXPECT_THAT([&] { rig.submit(repeated(1, 100, 1)); },
              ThrowsMessage<InvalidInput>(AllOf(HasSubstr("100 tokens"), HasSubstr("64 tokens"))));
  EXPECT_THROW(rig.submit(repeated(1, 64, 1)), InvalidInput);

  const Answer answer = rig.ask(repeated(1, 10, std::numeric_limits<int>::max()));
  EXPECT_EQ(answer.tokens.size(), 54);
  EXPECT_EQ(answer.finish, FinishReason::length);
}

TEST_P(EngineTest, AClientMayLeaveWhileDecodingPrefillingOrQueued) {
  Rig rig({.engine = {.max_num_seqs = 2, .max_num_batched_tokens = 8}, .depth = GetParam()});
  std::vector<RequestId> tickets;
  int steps = 0;
  Request decoding = repeated(1, 3, 1000);
  decoding.on_event = [&](const Event&) {
    if (++steps == 1) tickets = {rig.submit(repeated(2, 500, 1)), rig.submit(repeated(3, 5, 1))};
    if (steps != 5) return;
    EXPECT_EQ(rig.engine().counters().running, 2);
    EXPECT_EQ(rig.engine().counters().waiting, 1);
    for (const RequestId id : {tickets[1], tickets[0], tickets[0], tickets[0] - 1}) rig.engine().cancel(id);
  };
  const Answer answer = rig.ask(decoding);
  EXPECT_EQ(answer.finish, FinishReason::cancelled);
  EXPECT_EQ(answer.tokens.size(), 5);
  for (const RequestId id : tickets) EXPECT_EQ(rig.wait(id), Answer{.finish = FinishReason::cancelled});
  EXPECT_LE(rig.settle().steps, 5 + 1);
}

TEST_P(EngineTest, AFailedStepFailsItsRequestsAndTheNextAreAnsweredRightly) {
  for (const char* program : {"text", "sample", "vision", "history"}) {
    SCOPED_TRACE(program);
    Rig rig(
        {.fixture = "qwen2_5_vl", .engine = {.max_num_seqs = 2, .max_num_batched_tokens = 37}, .depth = GetParam()});
    const Case image = rig.load("image");
    Request penalised = repeated(1, 5, 50);
    penalised.sampling.presence_penalty = 1;
    rig.hook(fail_runs(program, program == std::string("text") || program == std::string("sample") ? 2 : 0, 1));
    const auto tickets = rig.submit_together({penalised, request_for(image), request_for(image)});
    EXPECT_THAT(rig.wait(tickets[0]).error, HasSubstr("injected fault"));
    EXPECT_EQ(rig.wait(tickets[1]).finish, FinishReason::error);
    EXPECT_LT(error_against(image, rig.wait(tickets[2])), 0.005F);
    EXPECT_EQ(rig.cached_tokens(tickets[2]), 0);
    EXPECT_EQ(rig.settle().blocks_in_use, 0);
    EXPECT_TRUE(rig.engine().healthy());
  }
}

TEST_P(EngineTest, ALostDeviceFailsEveryWaiterAndTheHealthCheck) {
  Rig rig({.engine = {.max_num_seqs = 1}, .depth = GetParam()});
  rig.hook(fail_runs("text", 3, 1000));
  for (const RequestId id : rig.submit_together({repeated(1, 5, 50), repeated(2, 5, 50)})) {
    EXPECT_THAT(rig.wait(id).error, HasSubstr("injected fault"));
  }
  EXPECT_FALSE(rig.engine().healthy());
  EXPECT_EQ(rig.engine().counters().blocks_in_use, 0);
  EXPECT_THROW(rig.submit(repeated(1, 5, 1)), EngineUnavailable);
}

TEST_P(EngineTest, OverflowInFloat16IsAClearErrorWithoutScaling) {
  const auto ask = [](const PassOptions& passes) {
    Rig rig({.fixture = "overflow", .engine = {.passes = passes}, .depth = GetParam(), .dtype = DType::f16});
    return rig.ask(request_for(rig.load("text")));
  };
  EXPECT_EQ(ask({}).finish, FinishReason::length);
  const Answer answer = ask({.activations_scale_factor = 1});
  EXPECT_TRUE(answer.tokens.empty());
  EXPECT_THAT(answer.error, AllOf(HasSubstr("--dtype"), HasSubstr("--activations-scale-factor")));
}

TEST(Engine, AStalledStepFailsItsWaitersAndTheHealthCheckUntilItReturns) {
  Gate gate;
  Rig rig({.engine = {.step_timeout = std::chrono::milliseconds(500)}});
  rig.hook(gate.hook());
  EXPECT_THAT(rig.ask(repeated(1, 5, 1000)).error, HasSubstr("stalled"));
  EXPECT_FALSE(rig.engine().healthy());
  EXPECT_THROW(rig.submit(repeated(1, 5, 1)), EngineUnavailable);
  gate.wait_until_reached();
  gate.open();
  rig.settle();
  EXPECT_TRUE(rig.engine().healthy());
}

TEST(Engine, AFullQueueRefusesAtOnceAndCountersNeverWaitForAStep) {
  Gate gate;
  Rig rig({.engine = {.max_num_seqs = 1, .max_queued_requests = 2}});
  rig.hook(gate.hook());
  std::vector tickets{rig.submit(repeated(1, 5, 2))};
  gate.wait_until_reached();
  tickets.push_back(rig.submit(repeated(2, 5, 2)));
  tickets.push_back(rig.submit(repeated(3, 5, 2)));
  EXPECT_THROW(rig.submit(repeated(4, 5, 2)), EngineUnavailable);
  EXPECT_EQ(rig.engine().counters().running, 1);
  EXPECT_EQ(rig.engine().counters().waiting, 2);
  gate.open();
  for (const RequestId id : tickets) EXPECT_EQ(rig.wait(id).finish, FinishReason::length);
  EXPECT_EQ(rig.ask(repeated(4, 5, 2)).finish, FinishReason::length);
}

TEST(Engine, StoppingEndsEveryChoice) {
  Rig rig({.engine = {.max_num_seqs = 1}, .depth = 2});
  Request request = repeated(1, 5, 2000);
  request.choices = 50;
  const RequestId ticket = rig.submit(request);
  rig.stop();
  EXPECT_EQ(rig.wait(ticket, 49).finish, FinishReason::cancelled);
  for (int choice = 0; choice < 50; ++choice) EXPECT_TRUE(rig.wait(ticket, choice).finish);
}

TEST(Engine, ARequestThatCanNeverRunIsRefusedByName) {
  Rig rig;
  const TokenId past_the_end = rig.model().info().vocabulary;
  const Case image = Rig({.fixture = "qwen2_5_vl"}).load("image");
  const std::vector<std::pair<const char*, Request>> faults{
      {"prompt is empty", {}},
      {"the prompt has token id", {.prompt = {1, past_the_end}}},
      {"the prompt has token id -1", {.prompt = {-1}}},
      {"logit_bias has token id", {.prompt = {1}, .sampling = {.logit_bias = {{past_the_end, 1}}}}},
      {"logit_bias names a token twice", {.prompt = {1}, .sampling = {.logit_bias = {{2, 1}, {2, 1}}}}},
      {"stop_token_ids", {.prompt = {1}, .stop_tokens = {past_the_end}}},
      {"temperature", {.prompt = {1}, .sampling = {.temperature = NAN}}},
      {"repetition_penalty", {.prompt = {1}, .sampling = {.repetition_penalty = 0}}},
      {"top_logprobs", {.prompt = {1}, .sampling = {.top_logprobs = 21}}},
      {"max_tokens", {.prompt = {1}, .max_tokens = 0}},
      {"takes no images", {.prompt = {1}, .media = image.media}}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { rig.submit(fault.second); }, ThrowsMessage<InvalidInput>(HasSubstr(fault.first)));
  }
  EXPECT_EQ(rig.ask(repeated(1, 5, 2)).finish, FinishReason::length);
}

TEST(EngineSizing, ThePoolIsAShareOfTheDeviceLessWhatTheModelTakes) {
  Rig rig({.engine = {.max_model_len = 512, .gpu_memory_utilization = 0.5}, .memory = {{16 << 20, 5 << 20}}});
  const EngineLimits& limits = rig.engine().limits();
  EXPECT_EQ(limits.blocks, (3 << 20) / (limits.page_size * rig.model().info().cache.bytes_per_token()));
}

TEST(EngineSizing, ASmallContainerStillGetsAQuarterOfWhatIsFree) {
  Rig rig({.engine = {.max_model_len = 512}, .memory = {{100 << 20, 92 << 20}}, .memory_is_the_hosts = true});
  const EngineLimits& limits = rig.engine().limits();
  EXPECT_EQ(limits.blocks, (2 << 20) / (limits.page_size * rig.model().info().cache.bytes_per_token()));
}

TEST(EngineSizing, WhatDoesNotFitIsRefusedWithTheSizes) {
  const auto refusal = [](const RigOptions& options) -> std::string {
    try {
      const Rig rig(options);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "it started";
  };
  EXPECT_THAT(refusal({.memory = {{1 << 10, 0}}}), AllOf(HasSubstr("weights take"), HasSubstr("1.0 KiB")));
  EXPECT_THAT(refusal({.memory = {{10 << 20, 10 << 20}}}), AllOf(HasSubstr("for 0 tokens"), HasSubstr("10.0 MiB")));
  EXPECT_THAT(refusal({.engine = {.kv_cache_memory_bytes = 3 << 20}, .memory = {{10 << 20, 8 << 20}}}),
              AllOf(HasSubstr("3.0 MiB"), HasSubstr("10.0 MiB"), HasSubstr("8.0 MiB")));
  EXPECT_THAT(refusal({.engine = {.max_model_len = 100}, .pool_tokens = 64}),
              AllOf(HasSubstr("100 tokens"), HasSubstr("64 tokens"), HasSubstr("--max-model-len")));
  EXPECT_THAT(refusal({.engine = {.max_model_len = 1 << 20}}), HasSubstr("positions"));
}

}  // namespace
}  // namespace windlass::test
