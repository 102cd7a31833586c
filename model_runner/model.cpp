#include "model_runner/model.h"

#include <algorithm>

#include "model_runner/adapted_model.h"
#include "model_runner/checkpoint/lora.h"
#include "model_runner/models/families.h"
#include "model_runner/models/vocabulary.h"
#include "model_runner/pooling/task.h"

namespace windlass {
namespace {

// transformers 5 nests both processors' settings in processor_config.json. Earlier, each had a file, and videos
// without one took the images'.
Settings read_settings(const std::filesystem::path& folder, const ModelOptions& options) {
  Settings settings{.config = Config::read(folder / "config.json"), .max_media_tokens = options.max_media_tokens};
  if (!options.config_overrides.empty()) {
    settings.config = settings.config.patched(Config::parse(options.config_overrides, "--hf-overrides"));
  }
  const Config nested = Config::read_if_present(folder / "processor_config.json");
  const auto processor = [&](const char* key, const char* file) {
    return nested.has(key) ? nested.child(key) : Config::read_if_present(folder / file);
  };
  settings.image_processor = processor("image_processor", "preprocessor_config.json");
  settings.video_processor = processor("video_processor", "video_preprocessor_config.json");
  if (settings.video_processor.empty()) settings.video_processor = settings.image_processor;
  if (!options.processor_kwargs.empty()) {
    settings.processor_kwargs = Config::parse(options.processor_kwargs, "--mm-processor-kwargs");
  }
  return settings;
}

DType declared_type(const Config& config) {
  const Config text = text_settings(config);
  const std::string key = text.has("dtype") ? "dtype" : "torch_dtype";
  const auto name = text.get<std::string>(key, "bfloat16");
  if (name == "bfloat16") return DType::bf16;
  if (name == "float16") return DType::f16;
  if (name == "float32") return DType::f32;
  text.refuse(key, "is not supported: choose one with --dtype");
}

int quantised_bits(const ModelOptions& options) {
  return options.quantization == "q8" ? 8 : options.quantization == "q4" ? 4 : 0;
}

Config stored_quantization(const Config& config) { return text_settings(config).child("quantization_config"); }

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder, const Config& config,
                                            const ModelOptions& options, const Decoder& decoder) {
  const Config quantization = stored_quantization(config);
  if (!options.dummy_weights)
    return quantization.empty() ? open_safetensors(folder) : open_quantised(folder, quantization);
  if (!quantization.empty() && quantised_bits(options) == 0) {
    quantization.refuse("quant_method", "has no dummy weights: add --quantization q4");
  }
  return make_dummy_checkpoint(options.dtype ? *options.dtype : declared_type(config), decoder.has_experts);
}

std::string name_quantization(const Config& config, const ModelOptions& options) {
  if (quantised_bits(options) != 0) return options.quantization;
  auto stored = stored_quantization(config).get<std::string>("quant_method", "");
  if (!options.quantization.empty() && options.quantization != stored) {
    throw CheckpointError("--quantization " + options.quantization +
                          " needs a checkpoint stored that way; q8 and q4 convert any");
  }
  return stored;
}

std::vector<TokenId> read_eos_tokens(const Config& config, const Config& generation, int vocabulary) {
  std::vector<TokenId> tokens;
  for (const Config& source : {generation, config, config.child("text_config")}) {
    for (const std::int64_t token : source.get<std::vector<std::int64_t>>("eos_token_id", {})) {
      if (token >= 0 && token < vocabulary && std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
  }
  return tokens;
}

SamplingDefaults read_sampling_defaults(const Config& generation) {
  const auto within = [&](const char* key, double fallback, int most) {
    const double value = generation.get(key, fallback);
    if (value < 0 || value > most) generation.refuse(key, "must be from 0 to " + std::to_string(most));
    return static_cast<float>(value);
  };
  const auto top_k = std::clamp<std::int64_t>(generation.get<std::int64_t>("top_k", 0), 0, Config::kMaxSize);
  return {.temperature = within("temperature", 1, 100),
          .top_p = within("top_p", 1, 1),
          .top_k = static_cast<int>(top_k),
          .min_p = within("min_p", 0, 1),
          .repetition_penalty = static_cast<float>(generation.positive("repetition_penalty", 1))};
}

std::int64_t linear_parameters(const Graph& graph) {
  std::int64_t total = 0;
  for (const NodePtr& node : graph.nodes()) {
    if (const auto* linear = node->as<op::Linear>()) total += linear->weight.rows() * linear->weight.columns();
  }
  return total;
}

class CheckpointModel final : public Model {
 public:
  CheckpointModel(const ModelFolders& folders, const Settings& settings, const ModelOptions& options)
      : architecture_(read_architecture(settings)), quantised_bits_(quantised_bits(options)) {
    const std::filesystem::path& folder = folders.base;
    checkpoint_ = open_checkpoint(folder, settings.config, options, architecture_.decoder);
    if (!folders.adapter.empty())
      checkpoint_ = std::make_unique<LoraCheckpoint>(std::move(checkpoint_), folders.adapter);
    DecoderConfig& config = architecture_.decoder.config;
    const Config generation = Config::read_if_present(folder / "generation_config.json");
    const DType type = options.dtype.value_or(checkpoint_->type());
    info_ = {.family = settings.config.get<std::string>("model_type"),
             .vocabulary = config.vocabulary,
             .max_positions = config.max_positions,
             .position_axes = config.position_axes,
             .weight_type = type,
             .quantization = name_quantization(settings.config, options),
             .cache = plan_cache(architecture_.decoder, type),
             .long_rope_from = long_rope_from(architecture_.decoder),
             .two_way_images = has_two_way_images(architecture_.decoder),
             .eos_tokens = read_eos_tokens(settings.config, generation, config.vocabulary),
             .sampling = read_sampling_defaults(generation)};
    if (config.tied) config.tied = !has_its_own_head(root(type), config);
    info_.pooling = read_pooling(folder, settings.config, options, architecture_, root(type));
    if (info_.pooling) architecture_.tower.reset();

    // Building a graph looks up each of its tensors, so a broken checkpoint fails here.
    text_graph(type);
    if (const auto& tower = architecture_.tower) {
      info_.vision = tower->info;
      info_.vision->bytes_per_embedding = sizeof(float) * tower->levels * config.hidden;
      info_.vision->parameters = linear_parameters(vision_graph(type));
    }
    if (!folders.adapter.empty()) dynamic_cast<const LoraCheckpoint&>(*checkpoint_).require_all_merged();
  }

  const ModelInfo& info() const override { return info_; }

  std::shared_ptr<const Processor> processor() const override {
    return architecture_.tower ? architecture_.tower->processor : nullptr;
  }

  Graph text_graph(DType precision) const override {
    if (info_.pooling) return build_pooling_graph(architecture_, *info_.pooling, root(precision, quantised_bits_));
    const int levels = architecture_.tower ? architecture_.tower->levels : 0;
    return build_text_graph(architecture_.decoder, root(precision, quantised_bits_), levels);
  }

  Graph vision_graph(DType precision) const override {
    const std::vector<Value> levels = architecture_.tower.value().embeddings(root(precision));
    const Value rows = input(port::kEmbeddingRows, {DType::i32, {Symbol::cells}});
    std::vector<Output> outputs;
    for (int level = 0; level < std::ssize(levels); ++level) {
      const Value table = embedding_state(level, architecture_.decoder.config.hidden, precision);
      outputs.push_back(
          {"level_" + std::to_string(level), write_rows(levels[level], table, rows), Output::Kind::effect});
    }
    // Level 0 comes from the last block. Writing the others first lets their blocks' outputs go.
    std::ranges::rotate(outputs, outputs.begin() + 1);
    return {"vision", std::move(outputs)};
  }

 private:
  Module root(DType precision, int bits = 0) const {
    return {*checkpoint_, {.type = info_.weight_type, .bits = bits, .integer_products = bits != 0}, precision};
  }

  Architecture architecture_;
  int quantised_bits_;
  std::unique_ptr<Checkpoint> checkpoint_;
  ModelInfo info_;
};

}  // namespace

std::unique_ptr<Model> load_model(const std::filesystem::path& folder, const ModelOptions& options) {
  return load_adapted_model({folder}, options);
}

std::unique_ptr<Model> load_adapted_model(const ModelFolders& folders, const ModelOptions& options) {
  return std::make_unique<CheckpointModel>(folders, read_settings(folders.base, options), options);
}

std::unique_ptr<Model> outline_model(const std::filesystem::path& folder, ModelOptions options) {
  const Settings settings = read_settings(folder, options);
  options.quantization = name_quantization(settings.config, options);
  if (const Config stored = stored_quantization(settings.config); !stored.empty()) {
    check_quantization(stored);
    options.quantization = "q4";
  }
  options.dummy_weights = true;
  return std::make_unique<CheckpointModel>(ModelFolders{folder}, settings, options);
}

}  // namespace windlass
