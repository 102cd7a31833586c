#include <gmock/gmock.h>

#include "graph/compiler.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/vision/view_processor.h"
#include "ops/cpu_backend.h"
#include "tests/model_runner/answers.h"

namespace windlass {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::unique_ptr<Model> load(const std::string& fixture, const ModelOptions& options) {
  return load_model(fixture_folder(fixture), options);
}

Answers answers_of(const std::string& fixture, const ModelOptions& options) {
  return answer_cases(fixture, *load(fixture, options), make_cpu_backend({.threads = 1}));
}

Image blank(int height, int width) {
  return {height, width, std::vector<std::uint8_t>(std::size_t{3} * height * width)};
}

TEST(Gemma, RefusesWhatItDoesNotComputeByName) {
  const std::vector<std::array<const char*, 3>> cases{
      {"gemma3_text", R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping"},
      {"gemma3_text", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma3_text", R"({"hidden_activation": "mish"})", "hidden_activation"},
      {"gemma3", R"({"mm_tokens_per_image": 16})", "mm_tokens_per_image"},
      {"gemma3", R"({"vision_config": {"image_size": 140}})", "size.height"},
      {"gemma3", R"({"vision_config": {"model_type": "clip_vision_model"}})", "clip_vision_model"},
      {"gemma4", R"({"text_config": {"use_bidirectional_attention": "all"}})", "use_bidirectional_attention"},
      {"gemma4", R"({"text_config": {"top_k_experts": 6}})", "top_k_experts"},
      {"gemma4", R"({"text_config": {"num_experts": null}})", "num_experts"},
      {"gemma4", R"({"text_config": {"num_global_key_value_heads": 3}})", "num_global_key_value_heads"},
      {"gemma4", R"({"vision_config": {"num_attention_heads": 2}})", "num_key_value_heads"},
      {"gemma4", R"({"vision_config": {"position_embedding_size": 209}})", "position_embedding_size"},
      {"gemma4", R"({"vision_config": {"patch_size": 16}})", "patch_size"},
      {"gemma4_e", R"({"text_config": {"num_kv_shared_layers": 4}})", "num_kv_shared_layers"},
      {"gemma4_e", R"({"text_config": {"num_kv_shared_layers": -1}})", "num_kv_shared_layers"},
      {"gemma4_e", R"({"text_config": {"vocab_size_per_layer_input": 9}})", "vocab_size_per_layer_input"},
      {"gemma4_e", R"({"text_config": {"per_layer_config": {"02": {"sliding_window": 9}}}})", "02.sliding_window"}};
  for (const auto& item : cases) {
    EXPECT_THAT([&] { load(item[0], {.config_overrides = item[1]}); },
                ThrowsMessage<CheckpointError>(HasSubstr(item[2])));
  }
  EXPECT_THAT([] { load("gemma3", {.processor_kwargs = R"({"do_pan_and_scan": true})"}); },
              ThrowsMessage<CheckpointError>(HasSubstr("do_pan_and_scan")));
  EXPECT_THAT([] { load("gemma4", {.processor_kwargs = R"({"max_soft_tokens": 64})"}); },
              ThrowsMessage<CheckpointError>(HasSubstr("max_soft_tokens")));
}

TEST(Gemma, LoadsWithoutItsAudioOrVisionTower) {
  EXPECT_TRUE(load("gemma4_e", {.config_overrides = R"({"audio_config": {"hidden_size": 1024}})"})->processor());
  EXPECT_FALSE(load("gemma4_e", {.config_overrides = R"({"vision_config": null})"})->processor());
}

// The fixtures tell each of these from what transformers computes.
TEST(Gemma, AnswersOtherwiseWithoutAnyOfItsParts) {
  for (const auto& [fixture, change] :
       {std::pair{"gemma4", R"({"text_config": {"use_bidirectional_attention": null}})"},
        {"gemma4", R"({"text_config": {"sliding_window": 25}})"},
        {"gemma4", R"({"text_config": {"final_logit_softcapping": null}})"},
        {"gemma4_e", R"({"vision_config": {"use_clipped_linears": false}})"}}) {
    const Answers answers = answers_of(fixture, {.dtype = DType::f32, .config_overrides = change});
    EXPECT_EQ(answers.failure, "");
    EXPECT_GT(answers.largest_error, 0.025) << change;
  }
}

// 1 for numbers that rise and fall together, and 0 for unrelated ones.
class GemmaFixture : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, GemmaFixture, ::testing::Values("gemma3_text", "gemma3", "gemma4", "gemma4_e"),
                         [](const auto& test) { return test.param; });

TEST_P(GemmaFixture, LeavesNoStepOfALayerUnfused) {
  const auto backend = make_cpu_backend({.threads = 1});
  const Graph graph = optimise(load(GetParam(), {})->text_graph(DType::f32), *backend).graph;
  for (const NodePtr& node : graph.nodes()) {
    EXPECT_THAT(name_of(node->op), ::testing::Not(::testing::AnyOf("Rope", "CacheWrite", "Multiply", "Activate")));
  }
}

TEST(Gemma, DummyWeightsKeepADeepModelFiniteInF16) {
  for (const auto& [fixture, overrides] :
       {std::pair{"gemma3_text", R"({"num_hidden_layers": 62})"},
        {"gemma4_e", R"({"text_config": {"num_hidden_layers": 42, "num_kv_shared_layers": 18, "layer_types": null,
                                         "per_layer_config": null}})"}}) {
    const Answers answers =
        answers_of(fixture, {.dtype = DType::f16, .dummy_weights = true, .config_overrides = overrides});
    ASSERT_EQ(answers.failure, "");
    EXPECT_THAT(answers.logprobs, ::testing::Each(AllOf(::testing::Gt(-15), ::testing::Lt(0))));
  }
}

TEST(Gemma, ShapesHoldTheKeysOfTheRealModels) {
  const auto bytes_per_token = [](const std::string& shape) {
    return load_model("configs/shapes/" + shape, {.dummy_weights = true})->info().cache.bytes_per_token();
  };
  EXPECT_EQ(bytes_per_token("gemma-3-1b"), 26 << 10);
  EXPECT_EQ(bytes_per_token("gemma-4-31b"), (800 + 80) << 10);
  EXPECT_EQ(bytes_per_token("gemma-4-e4b"), (20 * 2 + 4 * 4) << 10);
}

TEST(FillGrid, RoundsAsTheReferenceDoes) {
  const auto fill = [](int height, int width) {
    const Size grid = fill_grid({height, width}, 48, 280);
    return std::pair{grid.height, grid.width};
  };
  EXPECT_EQ(fill(480, 640), std::pair(14, 19));
  EXPECT_EQ(fill(1, 1), std::pair(16, 16));
  EXPECT_EQ(fill(1080, 1920), std::pair(12, 22));
  EXPECT_EQ(fill(672, 960), std::pair(14, 20));
  EXPECT_EQ(fill(700, 1000), std::pair(14, 20));
  EXPECT_EQ(fill(1, 279), std::pair(1, 279));
  EXPECT_EQ(fill(1, 10000), std::pair(1, 280));
  EXPECT_EQ(fill(10000, 3), std::pair(280, 1));
}

TEST(ViewProcessor, TakesASmallerBudgetOfTokensAndNothingElse) {
  const auto model = load_model("configs/shapes/gemma-4-e4b", {.dummy_weights = true});
  const auto processor = model->processor();
  EXPECT_EQ(processor->process(blank(9, 9))->tokens(), 256);
  EXPECT_EQ(processor->narrowed({.max_soft_tokens = 70})->process(blank(9, 9))->tokens(), 64);
  for (const ProcessorLimits& limits :
       {ProcessorLimits{.max_soft_tokens = 560}, {.max_soft_tokens = 71}, {.max_pixels = 1}, {.split = false}}) {
    EXPECT_THROW(processor->narrowed(limits), InvalidInput);
  }
  for (const char* fixture : {"gemma3", "smolvlm", "qwen3_vl"}) {
    EXPECT_THROW(load(fixture, {})->processor()->narrowed({.max_soft_tokens = 70}), InvalidInput) << fixture;
  }
  EXPECT_THROW(processor->process(Video{{blank(9, 9)}}), InvalidInput);
  EXPECT_THROW(load("gemma4", {.max_media_tokens = 63})->processor()->process(blank(9, 9)), InvalidInput);
}

}  // namespace
}  // namespace windlass
