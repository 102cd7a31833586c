#include "server/api/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "server/api/options.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::size_t kMaxBadWords = 1024;
constexpr std::size_t kMaxBadWordBytes = 1024;

std::vector<TokenBias> read_logit_bias(const Field& field, int vocabulary) {
  if (!field) return {};
  if (field.object().size() > kMaxTokenBiases)
    field.fail("may have at most " + std::to_string(kMaxTokenBiases) + " keys");
  std::map<TokenId, float> by_token;
  for (const auto& member : field.object().items()) {
    const std::string& key = member.key();
    TokenId token = -1;
    if (std::from_chars(key.data(), key.data() + key.size(), token).ptr != key.data() + key.size() || token < 0 ||
        token >= vocabulary) {
      field.fail("has the key " + quote(key) + ", but token ids run from 0 to " + std::to_string(vocabulary - 1));
    }
    by_token[token] = field[key.c_str()].number(-100, 100).value_or(0);
  }
  std::vector<TokenBias> biases;
  biases.reserve(by_token.size());
  for (const auto& [token, bias] : by_token) biases.push_back({token, bias});
  return biases;
}

// A request and generation_config.json name these alike.
SamplingParams read_distribution(const Field& body, const SamplingParams& defaults) {
  // Below these, a temperature is greedy and a nucleus is one token, and dividing by less could overflow.
  constexpr float kColdest = 1e-6F;
  constexpr float kSmallestNucleus = 1e-9F;
  const float temperature = body["temperature"].number(0, 2).value_or(defaults.temperature);
  return {.temperature = temperature < kColdest ? 0 : temperature,
          .top_p = std::max(body["top_p"].number(0, 1).value_or(defaults.top_p), kSmallestNucleus),
          .top_k = std::max(body["top_k"].integer(-1).value_or(defaults.top_k), 0),
          .min_p = body["min_p"].number(0, 1).value_or(defaults.min_p),
          .repetition_penalty = body["repetition_penalty"].number(0.01, 100).value_or(defaults.repetition_penalty),
          .frequency_penalty = body["frequency_penalty"].number(-2, 2).value_or(defaults.frequency_penalty),
          .presence_penalty = body["presence_penalty"].number(-2, 2).value_or(defaults.presence_penalty)};
}

// What transformers would act on and Windlass does not, each with the value at which it does nothing.
constexpr const char* kUnusedSettings = R"({"num_beams": 1, "num_return_sequences": 1, "typical_p": 1, "top_h": null,
    "epsilon_cutoff": 0, "eta_cutoff": 0, "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1, "bad_words_ids": null, "force_words_ids": null, "begin_suppress_tokens": null,
    "forced_bos_token_id": null, "forced_eos_token_id": null, "sequence_bias": null, "min_length": 0,
    "min_new_tokens": 0, "max_length": null, "max_time": null, "exponential_decay_length_penalty": null,
    "guidance_scale": 1, "penalty_alpha": 0, "dola_layers": null, "token_healing": false,
    "watermarking_config": null})";

void log_unused(const Json& settings, const std::string& source, const Json& also_unused) {
  Json idle_values = parse_json(kUnusedSettings);
  idle_values.update(also_unused);
  std::vector<std::string> names;
  for (const auto& [name, value] : settings.items()) {
    if (idle_values.contains(name) && !value.empty() && value != idle_values.at(name)) names.push_back(name);
  }
  if (!names.empty()) log_warning("These settings of " + source + " have no effect: " + join(names, ", "));
}

void read_decoding(GenerationDefaults& defaults, const Field& settings, int vocabulary) {
  if (!settings["do_sample"].flag_or(true)) defaults.sampling.temperature = 0;
  if (settings["stop_strings"]) defaults.stops = read_stops(settings["stop_strings"]);
  if (!settings["suppress_tokens"]) return;
  std::set<TokenId> tokens;
  for (const Field& token : settings["suppress_tokens"].items(SIZE_MAX))
    tokens.insert(token.integer(0).value_or(vocabulary));
  defaults.suppressed.assign(tokens.begin(), tokens.lower_bound(vocabulary));
}

void override_defaults(GenerationDefaults& defaults, const Json& settings, const char* flag, int vocabulary) {
  const Field field(&settings, flag);
  defaults.sampling = read_distribution(field, defaults.sampling);
  read_decoding(defaults, field, vocabulary);
  if (const std::optional<int> most = field["max_new_tokens"].integer(1)) defaults.max_tokens = most;
  log_unused(settings, flag, Json::object());
}

// A bias costs nothing, where a mask makes each step wait for the one before. But a draw takes only so many.
bool suppresses_by_bias(const Call& call) {
  const Field bias = call.body["logit_bias"];
  return call.service.defaults.suppressed.size() + (bias ? bias.object().size() : 0) <= kMaxTokenBiases;
}

}  // namespace

GenerationDefaults read_generation_defaults(const ServiceFlags& flags, const ModelInfo& model,
                                            const std::filesystem::path& folder) {
  GenerationDefaults defaults;
  if (const SamplingDefaults& own = model.sampling; flags.generation_config == "auto") {
    defaults.sampling = {own.temperature, own.top_p, own.top_k, own.min_p, own.repetition_penalty};
    const Json settings = read_json_file(folder / "generation_config.json");
    read_decoding(defaults, Field(&settings, "generation_config.json"), model.vocabulary);
    log_unused(settings, "generation_config.json",
               {{"max_new_tokens", nullptr}, {"presence_penalty", 0}, {"frequency_penalty", 0}});
  } else if (flags.generation_config != "vllm") {
    std::filesystem::path file = flags.generation_config;
    if (!is_regular_file(file)) file /= "generation_config.json";
    if (!exists(file))
      throw std::runtime_error("--generation-config is not auto or vllm, and there is no " + file.string());
    override_defaults(defaults, read_json_file(file), "--generation-config", model.vocabulary);
  }
  if (!flags.generation_overrides.empty()) {
    override_defaults(defaults, parse_json(flags.generation_overrides), "--override-generation-config",
                      model.vocabulary);
  }
  return defaults;
}

SamplingParams read_sampling(const Call& call) {
  SamplingParams sampling = read_distribution(call.body, call.service.defaults.sampling);
  sampling.logit_bias = read_logit_bias(call.body["logit_bias"], call.service.info().vocabulary);
  if (const std::vector<TokenId>& suppressed = call.service.defaults.suppressed; suppresses_by_bias(call)) {
    constexpr float kNever = -1e9F;
    std::erase_if(sampling.logit_bias,
                  [&](const TokenBias& bias) { return std::ranges::binary_search(suppressed, bias.token); });
    for (const TokenId token : suppressed) sampling.logit_bias.push_back({token, kNever});
    std::ranges::sort(sampling.logit_bias, {}, &TokenBias::token);
  }
  sampling.seed = read_seed(call);
  return sampling;
}

std::uint64_t read_seed(const Call& call) {
  const Field seed = call.body["seed"];
  if (seed && !seed.json().is_number_integer()) seed.fail("must be a 64-bit integer");
  if (seed && (seed.json().is_number_unsigned() || seed.json() != -1)) return seed.json().get<std::uint64_t>();
  return call.service.next_seed++;
}

std::shared_ptr<const TokenFilter> read_token_filter(const Call& call) {
  const Field allowed = call.body["allowed_token_ids"];
  const Field words = call.body["bad_words"];
  const Tokenizer& tokenizer = call.service.tokenizer;
  const int vocabulary = call.service.info().vocabulary;
  const int usable = tokenizer.exists() ? std::min(tokenizer.size(), vocabulary) : vocabulary;
  const std::vector<TokenId> tokens = allowed.tokens(usable);
  const std::vector<Field> banned = words.items(kMaxBadWords);
  if (tokens.empty() && banned.empty() && suppresses_by_bias(call)) return nullptr;

  const auto filter = std::make_shared<TokenFilter>(vocabulary, usable, tokens);
  for (const TokenId token : call.service.defaults.suppressed) filter->ban({token});
  for (const Field& word : banned) {
    if (!tokenizer.exists()) word.fail("needs a tokenizer, and the model has none");
    if (word.text().empty() || word.text().size() > kMaxBadWordBytes) {
      word.fail("must have 1 to " + std::to_string(kMaxBadWordBytes) + " bytes");
    }
    // A word has other tokens after a space than at the start.
    const std::string bare(trim(word.text()).empty() ? word.text() : trim_left(word.text()));
    for (const std::string& text : {bare, ' ' + bare}) {
      std::vector<TokenId> phrase = tokenizer.encode(text, TextKind::raw, SIZE_MAX / 8).value();
      if (std::ranges::all_of(phrase, [&](TokenId token) { return token < usable; })) filter->ban(std::move(phrase));
    }
  }
  std::vector<std::uint32_t> first_mask;
  filter->write_mask({}, {}, first_mask);
  if (first_mask.empty())
    (words ? words : allowed)
        .fail(words ? "bans every token that is allowed" : "has only tokens that the model suppresses");
  return filter;
}

}  // namespace windlass
