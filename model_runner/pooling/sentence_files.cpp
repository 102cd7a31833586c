#include "model_runner/pooling/sentence_files.h"

#include <algorithm>
#include <array>

#include "model_runner/models/layers.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

struct ModeNames {
  PoolingMode mode;
  std::string_view name;
  const char* older_key;
  std::string_view in_vllm{};
};

// In the order in which older files join them.
constexpr std::array kModes = {
    ModeNames{PoolingMode::cls, "cls", "pooling_mode_cls_token", "CLS"},
    ModeNames{PoolingMode::max, "max", "pooling_mode_max_tokens"},
    ModeNames{PoolingMode::mean, "mean", "pooling_mode_mean_tokens", "MEAN"},
    ModeNames{PoolingMode::mean_sqrt_length, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    ModeNames{PoolingMode::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    ModeNames{PoolingMode::last, "lasttoken", "pooling_mode_lasttoken", "LAST"},
};

std::vector<PoolingMode> stored_modes(const Config& config) {
  if (config.has("pooling_mode")) return read_modes(config, "pooling_mode");
  std::vector<PoolingMode> modes;
  for (const ModeNames& names : kModes) {
    if (config.get(names.older_key, false)) modes.push_back(names.mode);
  }
  return modes.empty() ? std::vector{PoolingMode::mean} : modes;
}

DenseLayer read_dense(const fs::path& folder, int inputs, bool dummy_weights) {
  const Config config = Config::read(folder / "config.json");
  config.require("use_residual", false);
  config.require<std::string>("module_input_name", "sentence_embedding");
  const auto activation = config.get<std::string>("activation_function", "torch.nn.Tanh");
  if (!activation.ends_with(".Tanh") && !activation.ends_with(".Identity")) {
    config.refuse("activation_function", "is not supported: it must be Tanh or Identity");
  }
  const auto checkpoint = dummy_weights ? make_dummy_checkpoint(DType::f32) : open_safetensors(folder);
  const Module w = Module(*checkpoint, {DType::f32}, DType::f32)["linear"];
  const int outputs = config.size("out_features");
  return {.weight = w.float_matrix({outputs, inputs}),
          .bias = config.get("bias", true) ? w.bias(outputs) : Weight(),
          .tanh = activation.ends_with(".Tanh")};
}

}  // namespace

std::vector<Stage> read_stages(const fs::path& folder) {
  std::vector<Stage> stages;
  if (!exists(folder / "modules.json")) return stages;
  for (const Config& entry : Config::read_list(folder / "modules.json")) {
    const auto type = entry.get<std::string>("type");
    const auto path = entry.get<std::string>("path", "");
    if (path.starts_with('.') || path.find('/') != std::string::npos)
      entry.refuse("path", "must name a folder beside it");
    stages.push_back({type.substr(type.rfind('.') + 1), path, entry});
  }
  return stages;
}

void apply_embedding_stages(const fs::path& folder, const std::vector<Stage>& stages, bool dummy_weights,
                            Pooling& pooling) {
  pooling.normalises = false;
  for (std::size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    if (index == 0 && stage.kind == "Transformer") {
      stage.entry.require<std::string>("path", "");
    } else if (index == 1 && stage.kind == "Pooling") {
      const Config config = Config::read(folder / stage.folder / "config.json");
      pooling.modes = stored_modes(config);
      pooling.pools_prompt = config.get("include_prompt", true);
    } else if (index > 1 && stage.kind == "Dense" && !pooling.normalises) {
      pooling.head.push_back(read_dense(folder / stage.folder, pooling.width(), dummy_weights));
    } else if (index > 1 && stage.kind == "Normalize") {
      pooling.normalises = true;
    } else {
      stage.entry.refuse(
          "type", "is not supported there: the stages must be Transformer, Pooling, any Dense, and then Normalize");
    }
  }
}

void apply_text_settings(const fs::path& folder, Pooling& pooling) {
  const Config text = Config::read_if_present(folder / "sentence_bert_config.json");
  // A tokenizer with no limit says 1e30.
  const double length = text.positive(
      "max_seq_length",
      Config::read_if_present(folder / "tokenizer_config.json").positive("model_max_length", pooling.max_length));
  pooling.max_length = static_cast<int>(std::clamp<double>(length, 1, pooling.max_length));
  pooling.lowercases = text.get("do_lower_case", false);

  const Config model = Config::read_if_present(folder / "config_sentence_transformers.json");
  const Config prompts = model.child("prompts");
  for (const std::string& name : prompts.keys()) pooling.prompts[name] = prompts.get<std::string>(name);
  if (!model.has("default_prompt_name")) return;
  const auto found = pooling.prompts.find(model.get<std::string>("default_prompt_name"));
  if (found == pooling.prompts.end()) model.refuse("default_prompt_name", "is not among the prompts");
  pooling.default_prompt = found->second;
}

std::vector<PoolingMode> read_modes(const Config& config, const std::string& key) {
  std::vector<PoolingMode> modes;
  for (const std::string& name : config.get<std::vector<std::string>>(key)) {
    const auto* found = std::ranges::find_if(
        kModes, [&](const ModeNames& names) { return name == names.name || name == names.in_vllm; });
    if (name.empty() || found == kModes.end()) {
      config.refuse(key,
                    "is not supported: the modes are cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken");
    }
    modes.push_back(found->mode);
  }
  if (modes.empty()) config.refuse(key, "names no mode");
  return modes;
}

}  // namespace windlass
