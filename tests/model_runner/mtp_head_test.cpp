// MTP heads against a torch version of their equations.
#include <gmock/gmock.h>

#include "gpu/opencl_backend.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/runner.h"
#include "ops/cpu_backend.h"
#include "tests/fixtures/fixture.h"

namespace windlass {
namespace {

using Head = DrafterOptions::Head;
using ::testing::HasSubstr;

class HeadOfFixture : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

INSTANTIATE_TEST_SUITE_P(Mtp, HeadOfFixture,
                         ::testing::Combine(::testing::Values("cpu", "opencl"),
                                            ::testing::Values("qwen3_5_moe_mtp", "glm4_moe_mtp")));

TEST_P(HeadOfFixture, GuessesAsTorchDoes) {
  constexpr int kContext = 128;
  constexpr int kChunk = 23;
  const auto& [device, fixture] = GetParam();
  const auto backend = device == "cpu" ? make_cpu_backend({.threads = 1}) : make_opencl_backend({.build_ahead = false});
  const auto model = load_model(fixture_folder(fixture), {.dtype = DType::f32, .drafter = {Head::if_stored}});
  const CachePlan& cache = model->info().cache;
  Runner runner(*model, *backend,
                {{.tokens = kChunk, .sequences = 2, .logit_rows = 4, .context = kContext, .draft_rows = 2}});
  const int page_size = backend->device().page_size;
  backend->allocate_cache(cache.layout, peak_blocks(cache.groups, kContext, kChunk, page_size));
  const std::vector<HeldBlocks> blocks = consecutive_blocks(cache.groups, kContext, kChunk, page_size);

  const Case asked = load_case(fixture, "conversation", *model);
  const auto expected = load_guesses(fixture, "conversation");
  std::vector<TokenId> tokens = asked.prompt;
  tokens.insert(tokens.end(), asked.tokens.begin(), asked.tokens.end());
  const SequencePositions positions;
  const SamplingParams greedy{.temperature = 0};
  const auto run = [&](Chunk chunk, bool is_draft_pass) {
    chunk.slot = 1;
    chunk.cache = blocks;
    chunk.positions = &positions;
    runner.submit({.chunks = {chunk}, .is_draft_pass = is_draft_pass});
    return runner.collect();
  };

  const auto prompt = static_cast<int>(asked.prompt.size());
  for (int past = 0; past < prompt + std::ssize(expected) - 1;) {
    // The reply's steps check two drafts, which are right.
    const int count = past < prompt ? std::min(kChunk, prompt - past) : 1;
    const int drafts = past < prompt ? 0 : 2;
    run({.past = past,
         .count = count + drafts,
         .tokens = std::span(tokens).subspan(past, count),
         .draw = {past + count < prompt ? nullptr : &greedy},
         .drafts = std::span(tokens).subspan(past + count, drafts),
         .first_spare_slot = 2,
         .successor = past + count < prompt ? tokens[past + count] : 0},
        false);
    past += count + drafts;
    if (past < prompt) continue;

    TokenId last = tokens[past];
    int entry = past - 1;
    for (const TokenLogprob& wanted : expected.at(past - prompt)) {
      const SampleResult guess =
          run({.past = entry++, .count = 1, .tokens = {&last, 1}, .draw = {&greedy}, .hidden_row = count + drafts - 1},
              true)
              .front();
      ASSERT_EQ(guess.token, wanted.token) << "after " << past << " tokens";
      EXPECT_NEAR(guess.logprob, wanted.logprob, 0.005);
      last = guess.token;
    }
  }
}

TEST(MtpHead, IsUsedOnlyIfStoredAndWanted) {
  EXPECT_FALSE(load_model(fixture_folder("glm4_moe_mtp"))->info().drafter);
  for (const char* fixture : {"glm4_moe", "qwen3_5", "llama"}) {
    EXPECT_FALSE(load_model(fixture_folder(fixture), {.drafter = {Head::if_stored}})->info().drafter);
    EXPECT_THAT([&] { load_model(fixture_folder(fixture), {.drafter = {Head::required}}); },
                ::testing::ThrowsMessage<CheckpointError>(HasSubstr("MTP head")));
  }
}

}  // namespace
}  // namespace windlass
