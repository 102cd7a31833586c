// On the CPU, a request's tokens and logprobs are the same bits whatever else the engine is doing.
#include <gtest/gtest.h>

#include <random>

#include "tests/scheduler/rig.h"
#include "tests/scheduler/scripted_drafter.h"

namespace windlass::test {
namespace {

struct Format {
  const char* fixture;
  DType dtype;
  const char* quantization = "";
};

void PrintTo(const Format& format, std::ostream* out) {
  *out << format.fixture << "_" << name_of(format.dtype) << format.quantization;
}

// The fixture's cases, three times over, with endings and sampling settings of their own.
std::vector<Request> random_requests(const Rig& rig, const std::string& fixture, std::mt19937& random) {
  std::vector<Request> requests;
  for (int round = 0; round < 3; ++round) {
    for (const std::string& name : case_names(fixture)) {
      Request request = request_for(rig.load(name), 40 + static_cast<int>(random() % 40));
      for (int extra = random() % 20; extra > 0; --extra) request.prompt.push_back(random() % 256);
      request.sampling.seed = random();
      request.sampling.temperature = random() % 4 == 0 ? 0 : 1.5F;
      request.sampling.top_p = random() % 2 == 0 ? 1 : 0.9F;
      request.sampling.top_k = random() % 2 == 0 ? 0 : 40;
      request.sampling.repetition_penalty = random() % 2 == 0 ? 1 : 1.3F;
      request.sampling.frequency_penalty = random() % 2 == 0 ? 0 : 0.5F;
      request.choices = random() % 3 == 0 ? 2 : 1;
      request.stop_tokens = {static_cast<TokenId>(random() % 256)};
      if (random() % 4 == 0) request.prompt_top_logprobs = 0;
      requests.push_back(std::move(request));
    }
  }
  return requests;
}

class SameBits : public testing::TestWithParam<Format> {};

INSTANTIATE_TEST_SUITE_P(Formats, SameBits,
                         testing::Values(Format{"llama", DType::f32}, Format{"qwen3", DType::bf16},
                                         Format{"glm4", DType::f16}, Format{"qwen2_5_vl", DType::bf16},
                                         Format{"qwen3_vl", DType::f32}, Format{"idefics3", DType::f16},
                                         Format{"qwen2", DType::bf16, "q8"}, Format{"qwen2_5_vl", DType::bf16, "q4"},
                                         Format{"glm4_moe", DType::bf16}, Format{"qwen3_vl_moe", DType::f32},
                                         Format{"granitemoe", DType::bf16, "q4"}, Format{"gemma4", DType::bf16},
                                         Format{"gemma4_e", DType::f16}, Format{"qwen3_5", DType::bf16},
                                         Format{"qwen3_5_moe", DType::bf16, "q4"}, Format{"gpt_oss", DType::bf16, "q8"},
                                         Format{"mistral", DType::f32}, Format{"phi3", DType::bf16}));

TEST_P(SameBits, AloneOrAmongOthersAtAnyChunkSizeThreadCountAndDepthCachedPreemptedOrDrafted) {
  const Format format = GetParam();
  std::mt19937 random(1);
  Rig alone({.fixture = format.fixture,
             .engine = {.enable_prefix_caching = false},
             .dtype = format.dtype,
             .quantization = format.quantization});
  const std::vector<Request> requests = random_requests(alone, format.fixture, random);
  std::vector<RequestId> expected;
  int longest = 0;
  for (const Request& request : requests) {
    expected.push_back(alone.submit(request));
    alone.settle();
    longest = std::max(longest, static_cast<int>(request.prompt.size()) + request.max_tokens);
  }

  const auto speculation = [&](double right_share) {
    return Speculation{[&, right_share](const Request& request, int choice) {
      const auto same =
          std::ranges::find(requests, request.sampling.seed, [](const Request& r) { return r.sampling.seed; });
      const Answer& answer = alone.wait(expected.at(same - requests.begin()), choice);
      return std::make_unique<ScriptedDrafter>(request, answer.tokens, right_share);
    }};
  };

  EngineCounters happened;
  for (int trial = 0; trial < 4; ++trial) {
    const int chunk = 5 + static_cast<int>(random() % (trial < 2 ? 40 : 300));
    SCOPED_TRACE("trial " + std::to_string(trial) + ", chunks of " + std::to_string(chunk));
    Rig crowded(
        {.fixture = format.fixture,
         .engine = {.max_num_seqs = trial == 3 ? 4 : 64,
                    .max_num_batched_tokens = chunk,
                    .speculation = trial == 0 ? Speculation() : speculation(std::array{0.0, 1.0, 0.7}[trial - 1])},
         .pool_tokens = trial == 3 ? 16384 : round_up(longest, 32),
         .depth = 1 + trial % 2,
         .threads = 1 + trial % 3,
         .dtype = format.dtype,
         .quantization = format.quantization});
    // Behind a window a sequence stops growing, so no pool preempts it. One that is paused gives up its slot.
    constexpr RequestId kFirstTicket = 2;
    std::vector<Request> asked = requests;
    asked.front().on_event = [&, is_due = trial == 3](const Event&) mutable {
      if (std::exchange(is_due, false)) crowded.engine().pause(kFirstTicket, true);
    };
    const std::vector<RequestId> tickets = crowded.submit_together(asked);
    ASSERT_EQ(tickets.front(), kFirstTicket);
    crowded.wait(tickets.back());
    crowded.engine().pause(kFirstTicket, false);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      for (int choice = 0; choice < requests[i].choices; ++choice) {
        ASSERT_EQ(alone.wait(expected[i], choice).error, "");
        EXPECT_TRUE(crowded.wait(tickets[i], choice) == alone.wait(expected[i], choice)) << "request " << i;
      }
    }
    happened.preemptions += crowded.settle().preemptions;
    happened.accepted_tokens += crowded.settle().accepted_tokens;
    happened.prefix_hit_tokens += crowded.settle().prefix_hit_tokens;
  }
  EXPECT_GT(happened.preemptions, 0);
  EXPECT_GT(happened.prefix_hit_tokens, 0);
  EXPECT_GT(happened.accepted_tokens, 0);
}

}  // namespace
}  // namespace windlass::test
