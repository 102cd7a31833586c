// compressed-tensors' matrices, and LoRA adapters.
#include <gmock/gmock.h>

#include "model_runner/adapted_model.h"
#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/lora.h"
#include "ops/cpu_backend.h"
#include "tests/model_runner/answers.h"

namespace windlass {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

float error_of(const std::string& cases, const ModelFolders& folders, std::optional<DType> type) {
  const auto model = load_adapted_model(folders, {.dtype = type, .max_media_tokens = 128});
  return answer_cases(cases, *model, make_cpu_backend({.threads = 1})).largest_error;
}

void expect_same_in_slices(const Weight& weight) {
  const std::array parts{weight.slice_rows(0, 3), weight.slice_rows(3, 42), weight.slice_rows(45, weight.rows() - 45)};
  EXPECT_EQ(Weight::stack(parts).read_floats(), weight.read_floats());
}

TEST(CompressedTensors, AnswersAsItsDequantisedWeights) {
  EXPECT_LE(error_of("compressed", {fixture_folder("compressed")}, DType::f32), 0.005F);
  EXPECT_LE(error_of("compressed", {fixture_folder("compressed")}, {}), 0.1F) << "in f16";
}

TEST(CompressedTensors, ReadsTheSameInAnySlice) {
  const std::filesystem::path folder = fixture_folder("compressed");
  const auto checkpoint = open_quantised(folder, Config::read(folder / "config.json").child("quantization_config"));
  expect_same_in_slices({"w",
                         192,
                         128,
                         {.coding = coding::grouped(coding::kQ4, 128)},
                         checkpoint->tensor("model.layers.0.mlp.up_proj.weight", {192, 128})});
}

TEST(CompressedTensors, RefusesByName) {
  const auto weights = [](const std::string& json) {
    return R"({"config_groups": {"mlp": {"weights": )" + json + "}}}";
  };
  const std::vector<std::array<std::string, 2>> cases{
      {R"({"format": "marlin-24"})", "marlin-24"},
      {R"({"transform_config": {"config_groups": {}}})", "transform_config"},
      {R"({"sparsity_config": {"format": "sparse-24-bitmask"}})", "sparse-24-bitmask"},
      {weights(R"({"num_bits": 3})"), "num_bits"},
      {weights(R"({"num_bits": 8, "symmetric": false})"), "symmetric"},
      {weights(R"({"strategy": "tensor"})"), "strategy"},
      {weights(R"({"strategy": "group", "group_size": 16})"), "group_size"}};
  for (const auto& [changes, name] : cases) {
    const ModelOptions options{.config_overrides = R"({"quantization_config": )" + changes + "}"};
    EXPECT_THAT([&] { load_model(fixture_folder("compressed"), options); },
                ThrowsMessage<CheckpointError>(HasSubstr(name)));
  }
}

TEST(Lora, AMergedAdapterAnswersAsPeftDoes) {
  EXPECT_LE(error_of("lora", {fixture_folder("qwen2_5_vl"), fixture_folder("lora")}, DType::f32), 0.005F);
  EXPECT_GT(error_of("lora", {fixture_folder("qwen2_5_vl")}, DType::f32), 0.5F) << "the base alone";
}

TEST(Lora, ReadsTheSameInAnySlice) {
  const LoraCheckpoint checkpoint(open_safetensors(fixture_folder("qwen2_5_vl")), fixture_folder("lora"));
  const std::string name = "model.layers.0.mlp.down_proj.weight";
  const TensorShape shape = checkpoint.stored_shape(name).value();
  expect_same_in_slices({name, shape[0], shape[1], {}, checkpoint.tensor(name, shape)});
}

TEST(Lora, AnAdapterForAnotherModelIsRefusedByItsModule) {
  const auto load = [](const char* base, const std::string& changes) {
    return [=] { load_adapted_model({fixture_folder(base), fixture_folder("lora")}, {.config_overrides = changes}); };
  };
  EXPECT_THAT(load("granite", ""), ThrowsMessage<CheckpointError>(HasSubstr("_proj is for a matrix of")));
  EXPECT_THAT(load("qwen2_5_vl", R"({"num_hidden_layers": 1})"),
              ThrowsMessage<CheckpointError>(HasSubstr("no matrix of its own for model.language_model.layers.1")));
}

}  // namespace
}  // namespace windlass
