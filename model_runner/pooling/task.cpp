#include "model_runner/pooling/task.h"

#include <algorithm>

#include "model_runner/models/vocabulary.h"
#include "model_runner/pooling/sentence_files.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

// What load_model has read by the time it asks how to pool.
struct Sources {
  const fs::path& folder;
  const Config& config;
  const ModelOptions& options;
  const Architecture& architecture;
  const Module& root;
  std::vector<Stage> stages;

  // Whether config.json names a class with this ending.
  bool declares(std::string_view ending) const {
    return std::ranges::any_of(config.get<std::vector<std::string>>("architectures", {}),
                               [&](const std::string& name) { return name.ends_with(ending); });
  }

  const Stage* logit_score() const {
    const auto found = std::ranges::find(stages, "LogitScore", &Stage::kind);
    return found == stages.end() ? nullptr : &*found;
  }
};

std::optional<PoolingTask> choose_task(const Sources& model) {
  const ModelOptions& options = model.options;
  const bool is_encoder = model.architecture.encoder.has_value();
  const bool has_classifier = model.declares("ForSequenceClassification");
  const bool converts = options.convert == "embed" || options.convert == "classify";
  const bool generates = !is_encoder && (!model.config.has("architectures") || model.declares("ForCausalLM") ||
                                         model.declares("ForConditionalGeneration"));
  if (options.runner == "generate") {
    if (converts) throw CheckpointError("--convert " + options.convert + " needs --runner pooling");
    if (!generates) throw CheckpointError("--runner generate: this model cannot generate text");
    return {};
  }
  if (converts) return options.convert == "embed" ? PoolingTask::embed : PoolingTask::classify;
  if (has_classifier || model.logit_score() != nullptr) return PoolingTask::classify;
  if (options.runner == "pooling" || !model.stages.empty()) return PoolingTask::embed;
  if (generates) return {};
  if (model.declares("Model") || model.declares("ForMaskedLM") || model.declares("ForPreTraining") ||
      !model.config.has("architectures")) {
    return PoolingTask::embed;
  }
  model.config.refuse("architectures", "is not supported: the model must generate text, embed it or score pairs");
}

void require_one_label(const Config& config) {
  const auto labels =
      config.has("id2label") ? std::ssize(config.child("id2label").keys()) : config.size("num_labels", 2);
  if (labels != 1) {
    config.refuse("architectures",
                  "is not supported with " + std::to_string(labels) + " labels: a model that scores has one");
  }
}

// The token that says no, which may be absent, and then the one that says yes.
std::vector<std::int64_t> answer_tokens(const Sources& model) {
  std::vector<std::int64_t> tokens;
  if (const Stage* stage = model.logit_score(); stage != nullptr && !model.config.has("classifier_from_token")) {
    const Config settings = Config::read(model.folder / stage->folder / "config.json");
    if (settings.has("false_token_id")) tokens.push_back(settings.get<std::int64_t>("false_token_id"));
    tokens.push_back(settings.get<std::int64_t>("true_token_id"));
    return tokens;
  }
  const auto words = model.config.get<std::vector<std::string>>("classifier_from_token", {"no", "yes"});
  if (words.empty() || words.size() > 2) model.config.refuse("classifier_from_token", "must be one token or two");
  const Config vocabulary = Config::read(model.folder / "tokenizer.json").child("model").child("vocab");
  for (const std::string& word : words) tokens.push_back(vocabulary.get<std::int64_t>(word));
  return tokens;
}

// The logit of yes less that of no is one product, with the difference of their rows.
Weight answer_margin(const Sources& model) {
  const Weight head = output_head(model.root, model.architecture.decoder.config);
  std::vector<float> margin(head.columns());
  for (const std::int64_t token : answer_tokens(model)) {
    if (token < 0 || token >= head.rows())
      throw CheckpointError("the answer's token " + std::to_string(token) + " is outside the vocabulary");
    std::ranges::transform(head.slice_rows(token, 1).read_floats(), margin, margin.begin(), std::minus());
  }
  return Weight::from_values("answer_margin", 1, head.columns(), {DType::f32}, std::move(margin));
}

bool scores_are_probabilities(const Sources& model) {
  const Config saved = Config::read_if_present(model.folder / "config_sentence_transformers.json")
                           .over(model.config.child("sentence_transformers"));
  const bool is_recent = saved.has("activation_fn");
  const Config& source = is_recent ? saved : model.config;
  const char* key = is_recent ? "activation_fn" : "sbert_ce_default_activation_function";
  const auto name = source.get<std::string>(key, "torch.nn.Sigmoid");
  if (!name.ends_with(".Sigmoid") && !name.ends_with(".Identity"))
    source.refuse(key, "is not supported: it must be Sigmoid or Identity");
  return name.ends_with(".Sigmoid");
}

void add_classifier(const Sources& model, Pooling& pooling) {
  const int hidden = pooling.state_width;
  const std::optional<Encoder>& encoder = model.architecture.encoder;
  pooling.modes = {encoder ? PoolingMode::cls : PoolingMode::last};
  if (!encoder && (model.config.has("classifier_from_token") || !model.declares("ForSequenceClassification"))) {
    pooling.head = {{answer_margin(model)}};
    pooling.normalises = true;
    return;
  }
  require_one_label(model.config);
  pooling.normalises = scores_are_probabilities(model);
  if (encoder) {
    const auto [first, second] = encoder->classifier(model.root);
    pooling.head = {{first.float_matrix({hidden, hidden}), first.bias(hidden), true},
                    {second.float_matrix({1, hidden}), second.bias(1)}};
  } else {
    pooling.head = {{model.root["score"].float_matrix({1, hidden})}};
  }
}

// With no files to go by, an encoder pools as sentence-transformers has it, and a decoder as vLLM has it.
void add_embedder(const Sources& model, Pooling& pooling) {
  pooling.modes = {pooling.is_encoder ? PoolingMode::mean : PoolingMode::last};
  pooling.normalises = !pooling.is_encoder;
  if (model.stages.size() > 1 && model.logit_score() == nullptr) {
    apply_embedding_stages(model.folder, model.stages, model.options.dummy_weights, pooling);
  }
}

void apply_pooler_config(const Config& settings, Pooling& pooling) {
  for (const std::string& key : settings.keys()) {
    if (key == "pooling_type" || key == "seq_pooling_type") {
      std::vector<PoolingMode> modes = read_modes(settings, key);
      if (!pooling.head.empty() && modes.size() != pooling.modes.size())
        settings.refuse(key, "does not fit the layer that follows");
      pooling.modes = std::move(modes);
    } else if (key == "normalize" || key == "activation" || key == "use_activation") {
      pooling.normalises = settings.get<bool>(key);
    } else {
      settings.refuse(key, "is not supported: the keys are pooling_type, normalize and use_activation");
    }
  }
}

}  // namespace

std::shared_ptr<const Pooling> read_pooling(const fs::path& folder, const Config& config, const ModelOptions& options,
                                            const Architecture& architecture, const Module& root) {
  const Sources model{folder, config, options, architecture, root, read_stages(folder)};
  const std::optional<PoolingTask> task = choose_task(model);
  if (!task && !options.pooler_config.empty()) throw CheckpointError("--pooler-config needs --runner pooling");
  if (!task) return nullptr;

  const std::optional<Encoder>& encoder = architecture.encoder;
  if (!encoder) config.require("is_causal", true);
  Pooling pooling{.task = *task,
                  .is_encoder = encoder.has_value(),
                  .has_token_types = encoder && encoder->has_token_types,
                  .padding_token = encoder ? encoder->padding_token : std::nullopt,
                  .max_length = architecture.decoder.config.max_positions,
                  .state_width = architecture.decoder.config.hidden};
  apply_text_settings(folder, pooling);
  *task == PoolingTask::classify ? add_classifier(model, pooling) : add_embedder(model, pooling);
  if (!options.pooler_config.empty())
    apply_pooler_config(Config::parse(options.pooler_config, "--pooler-config"), pooling);
  return std::make_shared<const Pooling>(std::move(pooling));
}

Graph build_pooling_graph(const Architecture& architecture, const Pooling& pooling, const Module& root) {
  const std::optional<Encoder>& encoder = architecture.encoder;
  return {"text",
          {{port::kStates,
            encoder ? encoder->states(root, pooling.picks_rows()) : final_states(architecture.decoder, root, 0)}}};
}

}  // namespace windlass
