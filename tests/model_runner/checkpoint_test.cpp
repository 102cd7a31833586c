#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "ops/cpu_backend.h"
#include "tests/model_runner/answers.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A copy of a fixture, to change or to break.
class Copy {
 public:
  explicit Copy(std::string fixture) : fixture_(std::move(fixture)) { fs::copy(fixture_folder(fixture_), folder_); }
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() { fs::remove_all(folder_); }

  fs::path operator/(const std::string& file) const { return folder_ / file; }
  void write(const std::string& file, const std::string& bytes) const { std::ofstream(folder_ / file) << bytes; }
  std::string read(const std::string& file) const {
    return {std::istreambuf_iterator<char>(std::ifstream(folder_ / file).rdbuf()), {}};
  }
  void edit(const std::string& file, const std::function<void(Json&)>& change) const {
    Json json = Json::parse(read(file));
    change(json);
    write(file, json.dump());
  }
  void patch(const std::string& changes, const std::string& file = "config.json") const {
    edit(file, [&](Json& json) { json.merge_patch(Json::parse(changes)); });
  }
  void edit_header(const std::function<void(Json&)>& change, const std::string& file = "model.safetensors") const {
    const std::string bytes = read(file);
    std::uint64_t length = 0;
    bytes.copy(reinterpret_cast<char*>(&length), sizeof length);
    Json header = Json::parse(bytes.substr(sizeof length, length));
    change(header);
    const std::string data = bytes.substr(sizeof length + length);
    length = header.dump().size();
    write(file, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header.dump() + data);
  }
  void rename_tensors(const std::string& from, const std::string& to) const {
    edit_header([&](Json& header) {
      Json renamed;
      for (const auto& item : header.items()) {
        std::string name = item.key();
        if (const std::size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
        renamed[name] = item.value();
      }
      header = renamed;
    });
  }

  std::unique_ptr<Model> load(const ModelOptions& options = {}) const { return load_model(folder_, options); }
  std::string refusal(const ModelOptions& options = {}) const {
    try {
      load(options);
    } catch (const std::exception& error) {
      return error.what();
    }
    return "it loaded";
  }
  Answers answers(ModelOptions options = {.dtype = DType::f32}) const {
    options.max_media_tokens = 128;
    return answer_cases(fixture_, *load(options), make_cpu_backend({.threads = 1}));
  }

 private:
  std::string fixture_;
  fs::path folder_ = fs::temp_directory_path() / ("windlass-checkpoint-" + std::to_string(getpid()));
};

const std::string kSecondShard = "model-00002-of-00003.safetensors";

TEST(Checkpoint, NamesAMissingOrTruncatedShard) {
  const Copy copy("qwen2");
  for (const std::uintmax_t size : {fs::file_size(copy / kSecondShard) - 1, std::uintmax_t{100}, std::uintmax_t{0}}) {
    fs::resize_file(copy / kSecondShard, size);
    EXPECT_THAT(copy.refusal(), AllOf(HasSubstr(kSecondShard), HasSubstr("truncated")));
  }
  fs::remove(copy / kSecondShard);
  EXPECT_THAT(copy.refusal(), HasSubstr(kSecondShard));
}

TEST(Checkpoint, NamesWhatStandsInPlaceOfTheWeights) {
  const Copy copy("llama");
  copy.write("model.safetensors", "version 1\noid sha256:0\n");
  EXPECT_THAT(copy.refusal(), HasSubstr("Git LFS"));
  copy.write("model.safetensors", "<!doctype html>");
  EXPECT_THAT(copy.refusal(), HasSubstr("not a safetensors file"));
  fs::remove(copy / "model.safetensors");
  EXPECT_THAT(copy.refusal(), HasSubstr("model.safetensors: No such file"));
}

TEST(Checkpoint, IgnoresFilesOutsideTheIndexAndStaysInItsFolder) {
  const Copy copy("qwen2");
  copy.write("consolidated.safetensors", "stray");
  copy.write("model-00001-of-00002.safetensors", "stray");
  EXPECT_EQ(copy.refusal(), "it loaded");
  copy.patch(R"({"weight_map": {"model.norm.weight": "../other.safetensors"}})", "model.safetensors.index.json");
  EXPECT_THAT(copy.refusal(), HasSubstr("same folder"));
}

TEST(Checkpoint, ChecksEachTensorsShapeBoundsAndType) {
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  for (const char* damage : {R"({"shape": [96, 172]})", R"({"shape": [172, 97]})", R"({"dtype": "I16"})",
                             R"({"shape": [4294967296, 4294967296], "data_offsets": [0, 0]})",
                             R"({"data_offsets": [-33024, 0]})", R"({"data_offsets": [900000, 933024]})", "null"}) {
    const Copy copy("llama");
    copy.edit_header([&](Json& header) { header.merge_patch({{name, Json::parse(damage)}}); });
    EXPECT_THAT(copy.refusal(), HasSubstr(name)) << damage;
  }
}

TEST(Checkpoint, AwqAndGptqAnswerAsTheirDequantisedWeights) {
  for (const char* fixture : {"awq", "gptq"}) {
    const Copy copy(fixture);
    EXPECT_LE(copy.answers().largest_error, 0.005F) << fixture;
    EXPECT_LE(copy.answers({}).largest_error, 0.1F) << fixture << " in f16";
    EXPECT_EQ(copy.load()->info().quantization, fixture);
  }
}

TEST(Checkpoint, AMethodInCapitalsAnswersTheSame) {
  const Copy copy("awq");
  const std::vector<float> before = copy.answers({}).logprobs;
  copy.patch(R"({"quantization_config": {"quant_method": "AWQ"}})");
  EXPECT_FALSE(before.empty());
  EXPECT_EQ(copy.answers({}).logprobs, before);
}

TEST(Checkpoint, AwqExpertsAnswerAsTheirDequantisedWeights) {
  EXPECT_LE(Copy("awq_moe").answers().largest_error, 0.005F);
}

TEST(Checkpoint, GraniteAnswersTheSameUnderTheNamesThatTransformersHolds) {
  const Copy copy("granitemoe");
  const std::vector<float> before = copy.answers().logprobs;
  copy.rename_tensors("input_linear.weight", "experts.gate_up_proj");
  copy.rename_tensors("output_linear.weight", "experts.down_proj");
  copy.rename_tensors("router.layer", "router");
  EXPECT_FALSE(before.empty());
  EXPECT_EQ(copy.answers().logprobs, before);
}

TEST(Checkpoint, RefusesGptqThatReordersItsInputs) {
  const Copy copy("gptq");
  copy.edit_header([](Json& header) {
    Json& offsets = header["model.layers.0.self_attn.q_proj.g_idx"]["data_offsets"];
    for (Json& offset : offsets) offset = offset.get<int>() + 4;
  });
  EXPECT_THAT(copy.refusal(), HasSubstr("desc_act"));
}

TEST(Checkpoint, RefusesAQuantizationThatIsNotTheStoredOne) {
  EXPECT_THAT(Copy("gptq").refusal({.quantization = "awq"}), HasSubstr("--quantization awq"));
}

TEST(Checkpoint, StoredCodesReadTheSameInAnySlice) {
  for (const std::string method : {"awq", "gptq"}) {
    const Config config = Config::read(fixture_folder(method) / "config.json").child("quantization_config");
    const auto checkpoint = open_quantised(fixture_folder(method), config);
    const Weight weight("w", 192, 128, {.coding = coding::grouped(coding::kQ4, config.size("group_size"))},
                        checkpoint->tensor("model.layers.0.mlp.up_proj.weight", {192, 128}));
    const std::array parts{weight.slice_rows(0, 3), weight.slice_rows(3, 98), weight.slice_rows(101, 91)};
    EXPECT_EQ(Weight::stack(parts).read_floats(), weight.read_floats()) << method;
  }
}

TEST(Checkpoint, AFileThatShrinksAfterOpeningIsAnError) {
  const Copy copy("llama");
  const auto source = open_safetensors(copy / "")->tensor("model.norm.weight", {96});
  fs::resize_file(copy / "model.safetensors", 10);
  std::array<std::uint16_t, 96> values{};
  EXPECT_THROW(source->read(0, 96, values.data()), std::runtime_error);
}

TEST(Checkpoint, ReadsEveryFloatTypeAsStored) {
  for (const auto& [name, type] : {std::pair{"F32", DType::f32}, {"F16", DType::f16}}) {
    const Copy copy("llama");
    const std::string bytes = copy.read("model.safetensors");
    std::string converted;
    copy.edit_header([&](Json& header) {
      header.erase("__metadata__");
      std::size_t size = 0;
      for (Json& entry : header) {
        size = std::max(size, entry["data_offsets"][1].get<std::size_t>());
        for (Json& offset : entry["data_offsets"]) offset = offset.get<std::size_t>() / 2 * size_of(type);
        entry["dtype"] = name;
      }
      converted.resize(size / 2 * size_of(type));
      convert(&bytes[bytes.size() - size], DType::bf16, converted.data(), type, size / 2);
    });
    const std::string edited = copy.read("model.safetensors");
    copy.write("model.safetensors", edited.substr(0, edited.size() - converted.size() / size_of(type) * 2) + converted);
    EXPECT_EQ(copy.load()->info().weight_type, type);
    EXPECT_EQ(copy.load()->info().cache.layout.layer(0).page.type, type);
    EXPECT_LE(copy.answers().largest_error, 0.005);
  }
}

bool head_is_the_table(const Model& model) {
  const Graph graph = model.text_graph(DType::f32);
  const auto table = std::ranges::find_if(graph.nodes(), [](const NodePtr& node) { return node->as<op::Embed>(); });
  return (*table)->as<op::Embed>()->table == graph.outputs()[0].value.node->as<op::Linear>()->weight;
}

TEST(Checkpoint, SharesOnlyATiedHead) {
  EXPECT_TRUE(head_is_the_table(*load_model(fixture_folder("qwen2"))));
  EXPECT_TRUE(head_is_the_table(*load_model(fixture_folder("qwen2"), {.dummy_weights = true})));
  EXPECT_FALSE(head_is_the_table(*load_model(fixture_folder("llama"))));
  const Copy copy("qwen2");
  copy.patch(R"({"tie_word_embeddings": false})");
  EXPECT_THAT(copy.refusal(), HasSubstr("lm_head.weight"));
}

TEST(Checkpoint, TiesAHeadThatIsStoredTooOnlyIfEveryWeightAgrees) {
  const Copy copy("llama");
  const std::vector<float> before = copy.answers().logprobs;
  copy.patch(R"({"tie_word_embeddings": true})");
  EXPECT_FALSE(before.empty());
  EXPECT_EQ(copy.answers().logprobs, before);

  // Large enough to be compared in many pieces.
  constexpr std::size_t kRows = 5000;
  constexpr std::size_t kBytes = kRows * 96 * 2;
  copy.patch(Json{{"vocab_size", kRows}}.dump());
  copy.edit_header([&](Json& header) {
    std::size_t end = 0;
    header.erase("__metadata__");
    for (const Json& entry : header) end = std::max(end, entry["data_offsets"][1].get<std::size_t>());
    for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) {
      header[name].update({{"shape", {kRows, 96}}, {"data_offsets", {end, end + kBytes}}});
      end += kBytes;
    }
  });
  const std::string twins = copy.read("model.safetensors") + std::string(2 * kBytes, '\1');
  copy.write("model.safetensors", twins);
  EXPECT_TRUE(head_is_the_table(*copy.load()));
  for (const std::size_t from_end : {std::size_t{1}, kBytes / 3, kBytes}) {
    copy.write("model.safetensors", std::string(twins).replace(twins.size() - from_end, 1, "\2"));
    EXPECT_FALSE(head_is_the_table(*copy.load())) << from_end;
  }
}

TEST(Checkpoint, FindsATiedPairUnderTheHeadsName) {
  const Copy copy("qwen3");
  copy.rename_tensors("model.embed_tokens", "lm_head");
  EXPECT_LE(copy.answers().largest_error, 0.005F);
}

void rename_to_new_layout(Json& by_name) {
  Json renamed;
  for (const auto& item : by_name.items()) {
    const std::string& name = item.key();
    if (name.starts_with("model.")) {
      renamed["model.language_" + name] = item.value();
    } else {
      renamed[name.starts_with("visual.") ? "model." + name : name] = item.value();
    }
  }
  by_name = renamed;
}

TEST(Config, TheNewLayoutGivesTheSameLogitsAsTheOld) {
  const Copy copy("qwen2_5_vl");
  const std::vector<float> before = copy.answers().logprobs;
  copy.edit("config.json", [](Json& config) {
    Json& text = config["text_config"];
    text["rope_parameters"] = {{"rope_type", "default"}, {"rope_theta", 30}, {"mrope_section", {16, 24, 24}}};
    text["rope_scaling"] = nullptr;
    text["rms_norm_eps"] = nullptr;  // must not hide the top level's
    text["hidden_size"] = std::exchange(config["hidden_size"], 4096);
    config["rope_theta"] = 5;
    config.erase("rope_scaling");
  });
  copy.edit("model.safetensors.index.json", [](Json& index) { rename_to_new_layout(index["weight_map"]); });
  for (const char* shard : {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}) {
    copy.edit_header(rename_to_new_layout, shard);
  }
  copy.write("config.json", "\xEF\xBB\xBF" + copy.read("config.json") + "\r\n");
  EXPECT_EQ(copy.load()->info().position_axes, 3);
  EXPECT_FALSE(before.empty());
  EXPECT_EQ(copy.answers().logprobs, before);
}

TEST(Config, ChangedAnswersAsTransformersDoes) {
  int count = 0;
  for (const fs::directory_entry& variant : fs::directory_iterator(fixture_folder("variants"))) {
    const Json changes = Json::parse(std::ifstream(variant.path() / "changes.json"));
    const ModelOptions options{
        .dtype = DType::f32, .max_media_tokens = 128, .config_overrides = changes["overrides"].dump()};
    const auto model = load_model(fixture_folder(changes["fixture"]), options);
    const Answers answers = answer_cases(fs::absolute(variant), *model, make_cpu_backend({.threads = 1}));
    EXPECT_LE(answers.largest_error, 0.005F) << variant << answers.failure;
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(Config, ADecoderSavedWithoutItsTowerAnswersTheSame) {
  const Copy copy("mistral3");
  copy.edit("config.json", [](Json& config) { config = Json(config["text_config"]); });
  copy.rename_tensors("language_model.", "");
  EXPECT_EQ(copy.load()->info().family, "ministral3");
  EXPECT_LE(copy.answers().largest_error, 0.005F);
}

TEST(Config, Qwen35LoadsWithoutItsTower) {
  for (const std::string fixture : {"qwen3_5", "qwen3_5_moe"}) {
    const Copy copy(fixture);
    copy.edit("config.json", [&](Json& config) {
      config["text_config"].update({{"model_type", fixture + "_text"}, {"tie_word_embeddings", true}});
      config = Json(config["text_config"]);
    });
    EXPECT_FALSE(copy.load()->info().vision) << fixture;
  }
}

// Mistral's default is a window, which its later configs turn off with null.
TEST(Config, TellsANullWindowFromAnOmittedOne) {
  const Copy copy("mistral");
  copy.patch(R"({"sliding_window": null, "max_position_embeddings": 8192})");
  EXPECT_EQ(copy.load()->info().cache.groups.at(0).window, 4096);
  copy.edit("config.json", [](Json& config) { config["sliding_window"] = nullptr; });
  EXPECT_EQ(copy.load()->info().cache.groups.at(0).window, 0);
}

TEST(Config, YarnExtendsTheContext) {
  const Copy copy("qwen3");
  copy.patch(R"({"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}})");
  EXPECT_EQ(copy.load()->info().max_positions, 4096);
}

TEST(Config, RefusesByName) {
  const std::vector<std::array<std::string, 3>> cases{
      {"llama", R"({"model_type": "mamba"})", "mamba"},
      {"llama", R"({"architectures": ["LlamaForSequenceClassification"]})", "LlamaForSequenceClassification"},
      {"llama", R"({"rope_theta": -1})", "rope_theta"},
      {"llama", R"({"rope_scaling": {"rope_type": "dynamic"}})", "dynamic"},
      {"llama", R"({"rope_scaling": {"rope_type": "linear", "factor": null}})", "factor is missing"},
      {"llama", R"({"rope_scaling": {"rope_type": "longrope", "long_factor": [1]}})", "long_factor"},
      {"llama", R"({"layer_types": ["full_attention", "sliding_attention"]})", "sliding_attention"},
      {"llama", R"({"rope_scaling": {"rope_type": "linear", "factor": 1e-300}})", "no finite angles"},
      {"llama", R"({"use_sliding_window": true})", "use_sliding_window"},
      {"qwen3", R"({"rope_parameters": {"full_attention": {"rope_theta": 5}}})", "rope_parameters.full_attention"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "layer_types"},
      {"qwen3", R"({"layer_types": ["full_attention", "chunked_attention"]})", "chunked_attention"},
      {"llama", R"({"rope_scaling": {"factor": 0}})", "rope_scaling.factor"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"hidden_act": "relu2"})", "relu2"},
      {"llama", R"({"hidden_size": "96"})", "hidden_size"},
      {"llama", R"({"num_attention_heads": 0})", "num_attention_heads"},
      {"llama", R"({"num_key_value_heads": 2})", "num_key_value_heads"},
      {"llama", R"({"head_dim": 63})", "head_dim"},
      {"llama", R"({"quantization_config": {"quant_method": "bitsandbytes"}})", "bitsandbytes"},
      {"awq", R"({"quantization_config": {"version": "gemv"}})", "gemv"},
      {"awq", R"({"quantization_config": {"zero_point": false}})", "zero_point"},
      {"awq", R"({"quantization_config": {"group_size": 16}})", "group_size"},
      {"awq", R"({"quantization_config": {"group_size": 32}})", "qzeros"},
      {"gptq", R"({"quantization_config": {"bits": 8}})", "bits"},
      {"gptq", R"({"quantization_config": {"checkpoint_format": "marlin"}})", "marlin"},
      {"qwen2", R"({"use_sliding_window": true, "sliding_window": 0})", "sliding_window"},
      {"qwen3", R"({"layer_types": ["full_attention", "sliding_attention"]})", "sliding_attention"},
      {"glm", R"({"partial_rotary_factor": 2})", "partial_rotary_factor"},
      {"qwen2_5_vl", R"({"rope_scaling": {"mrope_section": [16, 24, 25]}})", "mrope_section"},
      {"qwen2_vl", R"({"text_config": {"rope_parameters": null}})", "mrope_section"},
      {"qwen2_5_vl", R"({"image_token_id": 100000})", "image_token_id"},
      {"qwen2_5_vl", R"({"vision_config": {"fullatt_block_indexes": [3]}})", "fullatt_block_indexes"},
      {"qwen2_5_vl", R"({"vision_config": {"window_size": 14}})", "window_size"},
      {"qwen3_vl", R"({"vision_config": {"deepstack_visual_indexes": [1, 0]}})", "deepstack_visual_indexes"},
      {"qwen3_vl", R"({"vision_config": {"patch_size": 14}})", "preprocessor_config.json: patch_size"},
      {"qwen3_moe", R"({"use_sliding_window": true, "num_hidden_layers": 1, "layer_types": ["full_attention"]})",
       "layer_types"},
      {"qwen3_moe", R"({"num_experts_per_tok": 9})", "num_experts_per_tok"},
      {"qwen3_moe", R"({"num_local_experts": 4})", "num_local_experts"},
      {"glm4_moe", R"({"n_group": 7})", "n_group"},
      {"glm4_moe", R"({"topk_group": 2})", "topk_group"},
      {"granite", R"({"residual_multiplier": 0})", "residual_multiplier"},
      {"llama", R"({"num_hidden_layers": 1000000000})", "num_hidden_layers"},
      {"idefics3", R"({"text_config": {"model_type": "mistral"}})", "mistral"},
      {"qwen3_5", R"({"text_config": {"attn_output_gate": false}})", "attn_output_gate"},
      {"qwen3_5", R"({"text_config": {"output_gate_type": "sigmoid"}})", "output_gate_type"},
      {"qwen3_5", R"({"text_config": {"linear_num_key_heads": 3}})", "linear_num_key_heads"},
      {"qwen3_5_moe", R"({"text_config": {"layer_types": ["sliding_attention", "full_attention"]}})",
       "sliding_attention"},
      {"gpt_oss", R"({"swiglu_limit": 10})", "swiglu_limit"},
      {"gpt_oss", R"({"sliding_window": 0})", "sliding_window"},
      {"mistral3", R"({"text_config": {"model_type": "mistral4"}})", "mistral4"},
      {"phi3", R"({"partial_rotary_factor": 1})", "long_factor"},
      {"idefics3", R"({"scale_factor": 3})", "scale_factor"}};
  for (const auto& [fixture, changes, name] : cases) {
    const Copy copy(fixture);
    copy.patch(changes);
    EXPECT_THAT(copy.refusal(), HasSubstr(name)) << changes;
  }
  const Copy copy("llama");
  copy.write("config.json", R"({"model_type": "llama",})");
  EXPECT_THAT(copy.refusal(), HasSubstr("config.json is not valid JSON"));
}

TEST(Config, NamesTheKeyThatDisagreesWithTheExperts) {
  const std::vector<std::array<std::string, 3>> cases{
      {"qwen3_moe", R"({"num_experts": 7})", "num_experts = 7"},
      {"qwen3_moe", R"({"num_experts": 9})", "num_experts = 9"},
      {"qwen3_moe", R"({"num_experts": null})", "num_experts is missing, and its default of 128"},
      {"qwen3_moe", R"({"moe_intermediate_size": 20})", "moe_intermediate_size = 20"},
      {"qwen3_moe", R"({"mlp_only_layers": [0, 1]})", "mlp_only_layers = [0,1]"},
      {"qwen3_moe", R"({"mlp_only_layers": []})", "mlp_only_layers, with decoder_sparse_step,"},
      {"qwen3_moe", R"({"decoder_sparse_step": 3})", "decoder_sparse_step = 3"},
      {"awq_moe", R"({"num_experts": 3})", "num_experts = 3"},
      {"awq_moe", R"({"moe_intermediate_size": 128})", "moe_intermediate_size = 128"},
      {"qwen3_vl_moe", R"({"text_config": {"num_local_experts": 4}})", "text_config.num_local_experts = 4"},
      {"qwen3_vl_moe", R"({"text_config": {"moe_intermediate_size": 40}})", "moe_intermediate_size = 40"},
      {"qwen3_5_moe", R"({"text_config": {"shared_expert_intermediate_size": 8}})",
       "shared_expert_intermediate_size = 8"},
      {"gpt_oss", R"({"intermediate_size": 20})", "intermediate_size = 20"},
      {"granitemoe", R"({"num_local_experts": 7})", "num_local_experts = 7"},
      {"granitemoe", R"({"intermediate_size": 64})", "intermediate_size = 64"},
      {"glm4_moe", R"({"n_routed_experts": 6})", "n_routed_experts = 6"},
      {"glm4_moe", R"({"n_shared_experts": 1})", "n_shared_experts = 1"},
      {"glm4_moe", R"({"first_k_dense_replace": 0})", "first_k_dense_replace = 0"},
      {"glm4_moe", R"({"first_k_dense_replace": 2})", "first_k_dense_replace = 2"}};
  for (const auto& [fixture, changes, key] : cases) {
    const Copy copy(fixture);
    copy.patch(changes);
    EXPECT_THAT(copy.refusal(), HasSubstr(key + " disagrees with the checkpoint")) << changes;
  }
}

TEST(Config, NamesTheCountOfExpertsThoughTheRouterAgreesWithIt) {
  for (const auto& [from, to] : {std::pair{"7.up_proj", "8.up_proj"}, {"0.mlp.experts.5.", "0.mlp.spare."}}) {
    const Copy copy("qwen3_moe");
    copy.rename_tensors(from, to);
    EXPECT_THAT(copy.refusal(), HasSubstr("num_experts = 8 disagrees with the checkpoint")) << from;
  }
}

TEST(Config, RefusesProcessorSettingsByName) {
  const std::vector<std::array<std::string, 4>> cases{
      {"qwen3_vl", "preprocessor_config.json", R"({"do_resize": false})", "do_resize"},
      {"qwen3_vl", "preprocessor_config.json", R"({"resample": 0})", "resample"},
      {"qwen3_vl", "preprocessor_config.json", R"({"image_std": [0.5, 0.5]})", "image_std"},
      {"qwen3_vl", "video_preprocessor_config.json", R"({"image_mean": [0, 0, 0]})", "image_mean"},
      {"idefics3", "preprocessor_config.json", R"({"max_image_size": {"longest_edge": 64}})", "max_image_size"},
      {"idefics3", "preprocessor_config.json", R"({"size": {"longest_edge": 5000}})", "size.longest_edge"}};
  for (const auto& [fixture, file, changes, name] : cases) {
    const Copy copy(fixture);
    copy.patch(changes, file);
    EXPECT_THAT(copy.refusal(), AllOf(HasSubstr(file), HasSubstr(name)));
  }
}

TEST(Config, MergesStopTokensAndReadsSamplingDefaults) {
  const Copy copy("qwen3_vl");
  copy.patch(R"({"eos_token_id": 7, "text_config": {"eos_token_id": [8, 7, 999999]}})");
  copy.write("generation_config.json", R"({"eos_token_id": [9, 8], "temperature": 0.5, "top_k": 20, "top_p": null})");
  const ModelInfo info = copy.load()->info();
  EXPECT_THAT(info.eos_tokens, ElementsAre(9, 8, 7));
  EXPECT_EQ(info.sampling.temperature, 0.5);
  EXPECT_EQ(info.sampling.top_k, 20);
  EXPECT_EQ(info.sampling.top_p, 1);
}

TEST(DummyWeights, AreTheSameHoweverTheyAreRead) {
  const auto read = [](const std::string& name, int first, int count) {
    std::vector<float> values(count);
    make_dummy_checkpoint(DType::f32)->tensor(name, {100, 400})->read(first, count, values.data());
    return values;
  };
  const std::vector<float> whole = read("a.weight", 0, 40000);
  EXPECT_EQ(read("a.weight", 777, 1000), std::vector(whole.begin() + 777, whole.begin() + 1777));
  EXPECT_NE(read("b.weight", 0, 40000), whole);
  EXPECT_NEAR(std::inner_product(whole.begin(), whole.end(), whole.begin(), 0.0) / 100, 1, 0.05);
}

TEST(DummyWeights, KeepADeepModelFiniteInF16) {
  for (const auto& [fixture, changes] :
       {std::pair{"qwen2_5_vl", R"({"num_hidden_layers": 36, "vision_config": {"depth": 32}})"},
        {"qwen3_5", R"({"text_config": {"num_hidden_layers": 32}})"},
        {"gpt_oss", R"({"num_hidden_layers": 24})"}}) {
    const Copy copy(fixture);
    copy.patch(changes);
    const Answers answers = copy.answers({.dtype = DType::f16, .dummy_weights = true});
    ASSERT_EQ(answers.failure, "") << fixture;
    EXPECT_THAT(answers.logprobs, ::testing::Each(AllOf(::testing::Gt(-15), ::testing::Lt(-1)))) << fixture;
  }
}

TEST(DummyWeights, LoadEveryShapeFromItsConfigAlone) {
  for (const fs::directory_entry& shape : fs::directory_iterator("configs/shapes")) {
    const auto model = load_model(shape.path(), {.dummy_weights = true});
    EXPECT_EQ(model->info().weight_type, DType::bf16);
    if (!model->processor()) continue;
    const Image image{480, 640, std::vector<std::uint8_t>(std::size_t{480} * 640 * 3)};
    const std::string& family = model->info().family;
    EXPECT_EQ(model->processor()->process(image)->tokens(), family == "qwen2_5_vl" ? 391
                                                            : family == "gemma4"   ? 266
                                                                                   : 300);
  }
}

}  // namespace
}  // namespace windlass
