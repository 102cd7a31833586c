#include "model_runner/model.h"

#include <algorithm>

#include "model_runner/adapted_model.h"
#include "model_runner/checkpoint/lora.h"
#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/recipes.h"
#include "model_runner/model_source.h"
#include "model_runner/models/families.h"
#include "model_runner/models/vocabulary.h"
#include "model_runner/pooling/task.h"

namespace windlass {
namespace {

Settings read_settings(const ModelSource& source, const ModelOptions& options) {
  Settings settings{.config = source.config,
                    .image_processor = source.image_processor,
                    .video_processor = source.video_processor,
                    .max_media_tokens = options.max_media_tokens};
  if (!options.config_overrides.empty()) {
    settings.config = settings.config.patched(Config::parse(options.config_overrides, "--hf-overrides"));
  }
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

// What the decoder's matrices are to be converted to.
std::optional<Coding> asked_coding(const ModelOptions& options, const std::string& stored) {
  if (options.quantization == "q8") return coding::kQ8;
  if (options.quantization == "q4") return coding::kQ4;
  if (options.quantization == "fp8" && stored.empty()) return coding::kFp8In128;
  const bool is_recipe = options.quantization == "q4_k_m" && options.dummy_weights;
  if (options.quantization.empty() || options.quantization == stored || is_recipe) return {};
  throw CheckpointError("--quantization " + options.quantization +
                        " needs a checkpoint stored that way; q8 and q4 convert any");
}

// The fewest that a back end may give activations, in products with codes.
int activation_bits(const ModelOptions& options, const std::optional<Coding>& asked, const Config& quantization) {
  if (asked && asked->levels != Levels::fp8) return 8;
  if (options.dtype == DType::f32) return 32;
  const bool is_stored = !quantization.empty() && options.quantization != "q4_k_m";
  return is_stored && read_packed_format(quantization)->is_weight_only() ? 16 : 8;
}

std::unique_ptr<Checkpoint> dummy_checkpoint(const Config& config, const ModelOptions& options,
                                             const Decoder& decoder) {
  auto dummy = make_dummy_checkpoint(options.dtype ? *options.dtype : declared_type(config), decoder.has_experts);
  if (options.quantization == "q4_k_m")
    return follow_recipe(std::move(dummy), q4_k_m_recipe(decoder.config.layers, decoder.config.tied));
  const Config quantization = stored_quantization(config);
  const bool is_converted = options.quantization == "q8" || options.quantization == "q4";
  return quantization.empty() || is_converted ? std::move(dummy)
                                              : follow_recipe(std::move(dummy), recipe_of(quantization));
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

ModelSource open_source(const ModelLocation& model, const std::string& projector) {
  if (model.gguf) return open_gguf(model.gguf, projector);
  if (!projector.empty()) throw CheckpointError("--mmproj is for GGUF files, and this model is a folder");
  return open_folder(model.path);
}

class CheckpointModel final : public Model {
 public:
  CheckpointModel(const ModelFolders& folders, const ModelSource& source, const ModelOptions& options) {
    const Settings settings = read_settings(source, options);
    const Config quantization = stored_quantization(settings.config);
    const auto stored = quantization.get("quant_method", source.format);
    architecture_ = read_architecture(settings);
    architecture_.decoder.cache_type = options.cache_type;
    coding_ = asked_coding(options, stored);
    activation_bits_ = activation_bits(options, coding_, quantization);
    checkpoint_ = options.dummy_weights ? dummy_checkpoint(settings.config, options, architecture_.decoder)
                                        : source.open_checkpoint(settings.config);
    if (!folders.adapter.empty())
      checkpoint_ = std::make_unique<LoraCheckpoint>(std::move(checkpoint_), folders.adapter);
    DecoderConfig& config = architecture_.decoder.config;
    const DType type = options.dtype.value_or(checkpoint_->type());
    info_ = {.family = settings.config.get<std::string>("model_type"),
             .vocabulary = config.vocabulary,
             .max_positions = config.max_positions,
             .position_axes = config.position_axes,
             .weight_type = type,
             .quantization = options.quantization.empty() ? stored : options.quantization,
             .cache = plan_cache(layer_memories(architecture_.decoder, type)),
             .long_rope_from = long_rope_from(architecture_.decoder),
             .two_way_images = has_two_way_images(architecture_.decoder),
             .eos_tokens = read_eos_tokens(settings.config, source.generation, config.vocabulary),
             .sampling = read_sampling_defaults(source.generation)};
    if (config.tied) config.tied = !has_its_own_head(root(type), config);
    info_.pooling = read_pooling(folders.base.path, settings.config, options, architecture_, root(type));
    if (info_.pooling) architecture_.tower.reset();
    options.drafter.model.empty() ? add_head(options.drafter.head) : add_draft_model(options);

    // Building a graph looks up each of its tensors, so a broken checkpoint fails here.
    text_graph(type);
    if (const auto& tower = architecture_.tower) {
      info_.vision = tower->info;
      info_.vision->values_per_embedding = std::size_t{1} * tower->levels * config.hidden;
      info_.vision->parameters = linear_parameters(vision_graph(type));
    }
    if (!folders.adapter.empty()) dynamic_cast<const LoraCheckpoint&>(*checkpoint_).require_all_merged();
  }

  const ModelInfo& info() const override { return info_; }

  std::shared_ptr<const Processor> processor() const override {
    return architecture_.tower ? architecture_.tower->processor : nullptr;
  }

  Graph text_graph(DType precision) const override {
    if (info_.pooling) return build_pooling_graph(architecture_, *info_.pooling, root(precision, coding_));
    const int levels = architecture_.tower ? architecture_.tower->levels : 0;
    return build_text_graph(architecture_.decoder, root(precision, coding_), info_.cache, levels,
                            info_.drafter && info_.drafter->is_head);
  }

  Graph draft_graph(DType precision) const override {
    if (!draft_model_)
      return build_head_graph(architecture_.head.value(), architecture_.decoder, root(precision, coding_), info_.cache);
    return build_draft_graph(draft_model_->architecture_.decoder, draft_model_->root(precision, draft_model_->coding_),
                             info_.cache);
  }

  Graph head_cache_graph(DType precision) const override {
    return build_head_cache_graph(architecture_.head.value(), architecture_.decoder, root(precision, coding_),
                                  info_.cache);
  }

  Graph vision_graph(DType precision) const override {
    // A tower is small, so fewer bits would save little.
    const Module w = root(precision, coding_ ? std::optional(coding::kQ8) : std::nullopt);
    const std::vector<Value> levels = architecture_.tower.value().embeddings(w);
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
  Module root(DType precision, const std::optional<Coding>& coding = {}) const {
    return {*checkpoint_, {info_.weight_type, coding, activation_bits_ == 8, activation_bits_ == 16}, precision};
  }

  // A head that nobody asked for by name must not keep its model from loading.
  void add_head(DrafterOptions::Head wanted) {
    const bool is_required = wanted == DrafterOptions::Head::required;
    const std::optional<MtpHead>& head = architecture_.head;
    if (is_required && (!head || info_.pooling))
      throw CheckpointError("this " + info_.family + " model has no MTP head");
    if (wanted == DrafterOptions::Head::unused || !head || info_.pooling) return;
    const DType type = info_.weight_type;
    if (!is_required && !head->is_stored(root(type))) return;

    std::vector<LayerMemory> memories = layer_memories(architecture_.decoder, type);
    memories.push_back(head_memory(*head, architecture_.decoder, type));
    CachePlan cache = plan_cache(memories);
    try {
      build_head_graph(*head, architecture_.decoder, root(type, coding_), cache);
    } catch (const CheckpointError& error) {
      if (is_required) throw CheckpointError(std::string("the MTP head does not load: ") + error.what());
      info_.head_fault = error.what();
      return;
    }
    const auto group = static_cast<int>(std::ranges::count_if(cache.groups, [&](const CacheGroup& earlier) {
      return earlier.first_table + earlier.tables() <= cache.tables.back();
    }));
    info_.cache = std::move(cache);
    info_.drafter =
        DrafterInfo{true, info_.vocabulary, info_.max_positions, info_.position_axes, type, group, group + 1};
  }

  void add_draft_model(const ModelOptions& options) {
    const std::filesystem::path& path = options.drafter.model;
    const ModelOptions own{.dtype = options.dtype,
                           .dummy_weights = options.dummy_weights,
                           .quantization = options.drafter.quantization,
                           .cache_type = options.cache_type};
    try {
      const ModelFolders folders{path};
      const ModelSource source = open_source(folders.base, folders.base.gguf ? "none" : "");
      draft_model_ = std::make_unique<CheckpointModel>(folders, source, own);
    } catch (const CheckpointError& error) {
      throw CheckpointError(std::string("the draft model does not load: ") + error.what());
    }
    const ModelInfo& draft = draft_model_->info_;
    if (info_.pooling || draft.pooling) throw CheckpointError("both the model and its draft model must generate text");

    std::vector<LayerMemory> memories = layer_memories(architecture_.decoder, info_.weight_type);
    for (const LayerMemory& memory : layer_memories(draft_model_->architecture_.decoder, draft.weight_type)) {
      if (memory.state_pages > 0)
        throw CheckpointError(path.string() + " cannot draft: a recurrent state cannot take back a wrong guess");
      memories.push_back({.page = memory.page, .of_draft_model = true});
    }
    const auto own_groups = static_cast<int>(info_.cache.groups.size());
    info_.cache = plan_cache(memories);
    info_.drafter = DrafterInfo{.vocabulary = draft.vocabulary,
                                .max_positions = draft.long_rope_from > 0 ? draft.long_rope_from : draft.max_positions,
                                .position_axes = draft.position_axes,
                                .weight_type = draft.weight_type,
                                .first_group = own_groups,
                                .end_group = static_cast<int>(info_.cache.groups.size())};
  }

  Architecture architecture_;
  std::optional<Coding> coding_;
  int activation_bits_ = 32;
  std::unique_ptr<Checkpoint> checkpoint_;
  ModelInfo info_;
  std::unique_ptr<const CheckpointModel> draft_model_;
};

}  // namespace

std::unique_ptr<Model> load_model(const std::filesystem::path& path, const ModelOptions& options) {
  return load_adapted_model({path}, options);
}

std::unique_ptr<Model> load_adapted_model(const ModelFolders& folders, const ModelOptions& options) {
  return std::make_unique<CheckpointModel>(folders, open_source(folders.base, options.projector), options);
}

std::unique_ptr<Model> outline_model(const std::filesystem::path& folder, ModelOptions options) {
  const ModelSource source = open_folder(folder);
  if (const Config stored = stored_quantization(read_settings(source, options).config); !stored.empty())
    read_packed_format(stored);  // for its refusals
  options.dummy_weights = true;
  return std::make_unique<CheckpointModel>(ModelFolders{folder}, source, options);
}

}  // namespace windlass
