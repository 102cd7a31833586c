#include "server/loading/speculation_flag.h"

#include "model_runner/checkpoint/config.h"
#include "server/chat/tokenizer.h"
#include "server/chat/vocabulary_files.h"
#include "server/support/log.h"

namespace windlass {
namespace {

enum class Method : std::uint8_t { unnamed, ngram, mtp, model, synthetic };

Method read_method(const Config& config) {
  // vLLM also takes a method's name as the model, and has a name for each family's head.
  const std::map<std::string, Method> names{
      {"ngram", Method::ngram},       {"ngram_gpu", Method::ngram},    {"[ngram]", Method::ngram},
      {"mtp", Method::mtp},           {"qwen3_5_mtp", Method::mtp},    {"qwen3_next_mtp", Method::mtp},
      {"glm4_moe_mtp", Method::mtp},  {"deepseek_mtp", Method::mtp},   {"model", Method::model},
      {"draft_model", Method::model}, {"synthetic", Method::synthetic}};
  const auto model = config.get<std::string>("model", "");
  const bool has_draft_model = !model.empty() && !names.contains(model);
  if (!config.has("method")) return model.empty() ? Method::unnamed : has_draft_model ? Method::model : names.at(model);
  const auto found = names.find(config.get<std::string>("method"));
  if (found == names.end()) config.refuse("method", "is not supported: choose ngram, mtp or model");
  if (has_draft_model && found->second != Method::model) config.refuse("model", "is only for the method model");
  return found->second;
}

void check_keys(const Config& config, Method method) {
  std::vector<std::string> known{"method",  "model", "num_speculative_tokens", "prompt_lookup_min", "prompt_lookup_max",
                                 "adaptive"};
  if (method == Method::model) known.insert(known.end(), {"revision", "quantization"});
  if (method == Method::synthetic) known.emplace_back("acceptance_rate");
  for (const std::string& key : config.keys()) {
    if (std::ranges::count(known, key) == 0) config.refuse(key, "is not supported with this method");
  }
}

SpeculationFlag read_config(const Config& config) {
  const Method method = read_method(config);
  check_keys(config, method);
  SpeculationFlag flag;
  Speculation& engine = flag.engine;
  const auto most = config.get<std::int64_t>("num_speculative_tokens", engine.most_drafts);
  if (most < 1 || most > kMostDrafts)
    config.refuse("num_speculative_tokens", "must be from 1 to " + std::to_string(kMostDrafts));
  engine.most_drafts = static_cast<int>(most);
  engine.is_adaptive = config.get("adaptive", true);
  const int shortest = config.size("prompt_lookup_min", 2);
  engine.make_drafter = [shortest](const Request& request, int) { return make_ngram_drafter(request, shortest); };

  if (method == Method::unnamed) flag.head = DrafterOptions::Head::if_stored;
  if (method == Method::mtp) flag.head = DrafterOptions::Head::required;
  if (method == Method::model) {
    flag.model = config.get<std::string>("model");
    if (flag.model.empty()) config.refuse("model", "must name the draft model");
    flag.revision = config.get("revision", flag.revision);
    if (config.has("quantization")) flag.quantization = config.get<std::string>("quantization");
  }
  if (method == Method::synthetic) {
    const auto rate = config.get<double>("acceptance_rate");
    if (rate < 0 || rate > 1) config.refuse("acceptance_rate", "must be from 0 to 1");
    flag.synthetic_rate = rate;
    engine.make_drafter = [rate](const Request& request, int choice) {
      return make_synthetic_drafter(request, choice, rate);
    };
  }
  return flag;
}

}  // namespace

SpeculationFlag read_speculation(const std::string& text) {
  if (text == "off" || text == "false" || text == "None" || text.empty()) return {};  // YAML reads off as false
  try {
    return read_config(Config::parse(text, "the setting"));
  } catch (const CheckpointError& error) {
    throw std::invalid_argument(error.what());
  }
}

DrafterOptions resolve_drafter(const SpeculationFlag& flag, const ModelFlags& model) {
  if (flag.model.empty()) return {.head = flag.head};
  HubQuery query = model.hub;
  query.revision = flag.revision;
  query.weights = !model.loading.dummy_weights;
  query.projector = false;
  const std::string& converted = model.loading.quantization;
  return {.model = find_model(flag.model, query),
          .quantization = flag.quantization.value_or(converted == "q8" || converted == "q4" ? converted : "")};
}

void check_draft_tokenizer(const ModelOptions& options, const Tokenizer& tokenizer) {
  const std::filesystem::path& path = options.drafter.model;
  if (path.empty() || (options.dummy_weights && !(tokenizer.exists() && has_vocabulary(path)))) return;
  const auto refuse = [&](const std::string& difference) {
    throw std::runtime_error("the draft model " + path.string() + " must have the model's tokenizer, but " +
                             difference);
  };
  if (!has_vocabulary(path)) refuse("has none");
  const Tokenizer own(path);
  if (own.size() != tokenizer.size())
    refuse("has " + std::to_string(own.size()) + " tokens against " + std::to_string(tokenizer.size()));
  for (TokenId token = 0; token < own.size(); ++token) {
    if (own.bytes(token) != tokenizer.bytes(token)) refuse("they differ at token " + std::to_string(token));
  }
}

void log_speculation(const SpeculationFlag& flag, const ModelInfo& model) {
  if (!model.head_fault.empty()) log_warning("The checkpoint's MTP head is not used: " + model.head_fault);
  if (model.drafter) log_info("Drafting with " + (model.drafter->is_head ? "the checkpoint's MTP head" : flag.model));
  if (!flag.synthetic_rate) return;
  log_warning(
      "Drafts are synthetic, for benchmarks: of a reply that repeats one token, each is accepted with probability " +
      std::to_string(*flag.synthetic_rate));
}

}  // namespace windlass
