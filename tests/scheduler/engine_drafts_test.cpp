// Draft models and MTP heads, through the whole engine.
#include <gmock/gmock.h>

#include <cstring>

#include "model_runner/checkpoint/config.h"
#include "tests/scheduler/rig.h"

namespace windlass::test {
namespace {

using Head = DrafterOptions::Head;
using testing::HasSubstr;

EngineOptions always_drafting(int drafts, int chunk = 64) {
  return {.max_num_batched_tokens = chunk, .speculation = {.most_drafts = drafts, .is_adaptive = false}};
}

std::vector<TokenId> tokens_of(const Run& run) {
  std::vector<TokenId> tokens(run.extents[Symbol::tokens]);
  const Bytes bytes = find_input(run.inputs, port::kTokens, tokens.size() * sizeof(TokenId));
  std::memcpy(tokens.data(), bytes.data(), bytes.size());
  return tokens;
}

// A random drafter is seldom right, unless few tokens are likely.
std::vector<Request> narrow_requests(const Rig& rig, const std::string& fixture) {
  std::vector<Request> requests;
  for (const std::string& name : case_names(fixture)) {
    for (const float penalty : {1.0F, 1.2F}) {
      Request& request = requests.emplace_back(request_for(rig.load(name), 50));
      request.sampling.seed = requests.size();
      request.sampling.temperature = 6;
      request.sampling.repetition_penalty = penalty;
      request.sampling.logit_bias = {{40, 100}, {41, 100}, {42, 100}};
      request.choices = penalty == 1 ? 2 : 1;
    }
  }
  return requests;
}

struct Pairing {
  const char* fixture;
  const char* draft_model;  // or none, for the fixture's head
  DType dtype;
  const char* quantization = "";
};

void PrintTo(const Pairing& pairing, std::ostream* out) { *out << pairing.fixture << "_" << pairing.draft_model; }

class OwnDrafter : public testing::TestWithParam<Pairing> {};

INSTANTIATE_TEST_SUITE_P(Pairs, OwnDrafter,
                         testing::Values(Pairing{"qwen3_5_moe_mtp", "", DType::bf16, "q4"},
                                         Pairing{"glm4_moe_mtp", "", DType::f16},
                                         Pairing{"qwen2_5_vl", "qwen2", DType::bf16, "q8"},
                                         Pairing{"gemma3", "gemma3_text", DType::bf16},
                                         Pairing{"qwen3_5_moe", "qwen3", DType::f32}));

TEST_P(OwnDrafter, ChangesNoBitAloneOrInACrowdedPool) {
  const auto [fixture, draft_model, dtype, quantization] = GetParam();
  Rig plain({.fixture = fixture, .dtype = dtype, .quantization = quantization});
  const std::vector<Request> requests = narrow_requests(plain, fixture);
  const std::vector<RequestId> expected = plain.submit_together(requests);
  int longest = 0;
  for (const Request& request : requests)
    longest = std::max(longest, static_cast<int>(request.prompt.size()) + request.max_tokens);

  const DrafterOptions drafter =
      *draft_model == 0 ? DrafterOptions{Head::required} : DrafterOptions{.model = fixture_folder(draft_model)};
  for (const int depth : {1, 2}) {
    Rig drafted({.fixture = fixture,
                 .engine = always_drafting(3, depth == 1 ? 13 : 100),
                 .pool_tokens = depth == 1 ? round_up(longest, 32) : 8192,
                 .depth = depth,
                 .dtype = dtype,
                 .quantization = quantization,
                 .drafter = drafter});
    const std::vector<RequestId> tickets = drafted.submit_together(requests);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      for (int choice = 0; choice < requests[i].choices; ++choice) {
        ASSERT_EQ(drafted.wait(tickets[i], choice).error, "");
        EXPECT_TRUE(drafted.wait(tickets[i], choice) == plain.wait(expected[i], choice)) << "request " << i;
      }
    }
    const EngineCounters counters = drafted.settle();
    EXPECT_GT(counters.accepted_tokens, 0);
    EXPECT_LT(counters.accepted_tokens, counters.draft_tokens);
  }
}

TEST(DraftModel, ThatIsTheModelItselfIsAlwaysRightAndSharesItsPrefix) {
  Rig rig({.fixture = "gemma3_text",
           .engine = always_drafting(4, 20),
           .drafter = {.model = fixture_folder("gemma3_text")}});
  Request request = request_for(rig.load("conversation"), 40);
  request.sampling.temperature = 2;
  const auto tokens_drafted = [&] {
    std::int64_t tokens = 0;
    rig.hook([&](const std::string& program, windlass::Run& run) {
      if (program == "draft") tokens += run.extents[Symbol::tokens];
    });
    rig.ask(request);
    rig.settle();
    rig.hook({});
    return tokens;
  };
  const std::int64_t at_first = tokens_drafted();
  EXPECT_LE(tokens_drafted(), at_first - 16);
  EXPECT_GT(rig.settle().accepted_tokens, 50);
  EXPECT_EQ(rig.settle().accepted_tokens, rig.settle().draft_tokens);
}

TEST(DraftModel, IsRefusedIfItIsRecurrent) {
  EXPECT_THAT([] { load_model(fixture_folder("qwen3"), {.drafter = {.model = fixture_folder("qwen3_5")}}); },
              testing::ThrowsMessage<CheckpointError>(HasSubstr("recurrent")));
}

TEST(MtpHead, GuessesInTheEngineAsTorchDoesFromChunkedAndCachedPrompts) {
  for (const char* fixture : {"qwen3_5_moe_mtp", "glm4_moe_mtp"}) {
    Rig rig({.fixture = fixture, .engine = always_drafting(3, 11), .depth = 2, .drafter = {Head::if_stored}});
    const Case asked = rig.load("conversation");
    const auto expected = load_guesses(fixture, "conversation");
    for (int round = 0; round < 2; ++round) {
      std::size_t generated = 0;
      bool has_passed = false;
      int compared = 0;
      rig.hook([&](const std::string& program, windlass::Run& run) {
        has_passed = has_passed || program == "draft";
        if (program != "text" || !std::exchange(has_passed, false) || generated > expected.size()) return;
        const std::vector<TokenId> tokens = tokens_of(run);
        for (int guess = 0; guess < 3; ++guess)
          EXPECT_EQ(tokens.end()[guess - 3], expected[generated - 1][guess].token) << fixture << " at " << generated;
        ++compared;
      });
      Request request = request_for(asked, 16);
      request.on_event = [&](const Event& event) { generated += event.tokens.size(); };
      EXPECT_EQ(rig.cached_tokens(rig.submit(request)) > 0, round == 1);
      rig.settle();
      EXPECT_GE(compared, 5);
    }
  }
}

}  // namespace
}  // namespace windlass::test
