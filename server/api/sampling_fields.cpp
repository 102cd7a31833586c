#include "server/api/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "server/text.h"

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

void override_defaults(GenerationDefaults& defaults, const Json& settings, const char* flag) {
  const Field field(&settings, flag);
  defaults.sampling = read_distribution(field, defaults.sampling);
  if (const std::optional<int> most = field["max_new_tokens"].integer(1)) defaults.max_tokens = most;
}

}  // namespace

GenerationDefaults read_generation_defaults(const ServiceFlags& flags, const ModelInfo& model) {
  GenerationDefaults defaults;
  if (const SamplingDefaults& own = model.sampling; flags.generation_config == "auto") {
    defaults.sampling = {own.temperature, own.top_p, own.top_k, own.min_p, own.repetition_penalty};
  } else if (flags.generation_config != "vllm") {
    std::filesystem::path file = flags.generation_config;
    if (!is_regular_file(file)) file /= "generation_config.json";
    if (!exists(file))
      throw std::runtime_error("--generation-config is not auto or vllm, and there is no " + file.string());
    override_defaults(defaults, read_json_file(file), "--generation-config");
  }
  if (!flags.generation_overrides.empty()) {
    override_defaults(defaults, parse_json(flags.generation_overrides), "--override-generation-config");
  }
  return defaults;
}

SamplingParams read_sampling(const Call& call) {
  SamplingParams sampling = read_distribution(call.body, call.service.defaults.sampling);
  sampling.logit_bias = read_logit_bias(call.body["logit_bias"], call.service.info().vocabulary);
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
  if (tokens.empty() && banned.empty()) return nullptr;

  const auto filter = std::make_shared<TokenFilter>(vocabulary, usable, tokens);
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
  if (first_mask.empty()) words.fail("bans every token that is allowed");
  return filter;
}

}  // namespace windlass
