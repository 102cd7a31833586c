#include "server/api/options.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <random>

namespace windlass {
namespace {

constexpr std::size_t kMaxStops = 256;
constexpr std::size_t kMaxStopBytes = 1024;
constexpr std::size_t kMaxChoiceWords = 1 << 16;
constexpr std::size_t kMaxGrammarBytes = 1 << 20;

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

SamplingParams read_sampling(const Field& body, const ModelInfo& model) {
  // Below these, a temperature is greedy and a nucleus is one token, and dividing by less could overflow.
  constexpr float kColdest = 1e-6F;
  constexpr float kSmallestNucleus = 1e-9F;
  const SamplingDefaults& defaults = model.sampling;
  const float temperature = body["temperature"].number(0, 2).value_or(defaults.temperature);
  return {.temperature = temperature < kColdest ? 0 : temperature,
          .top_p = std::max(body["top_p"].number(0, 1).value_or(defaults.top_p), kSmallestNucleus),
          .top_k = std::max(body["top_k"].integer(-1).value_or(defaults.top_k), 0),
          .min_p = body["min_p"].number(0, 1).value_or(defaults.min_p),
          .repetition_penalty = body["repetition_penalty"].number(0.01, 100).value_or(defaults.repetition_penalty),
          .frequency_penalty = body["frequency_penalty"].number(-2, 2).value_or(0),
          .presence_penalty = body["presence_penalty"].number(-2, 2).value_or(0),
          .logit_bias = read_logit_bias(body["logit_bias"], model.vocabulary),
          .seed = read_seed(body["seed"])};
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.is_text() ? std::vector{field} : field.items(kMaxStops)) {
    if (stop.text().size() > kMaxStopBytes) stop.fail("may have at most " + std::to_string(kMaxStopBytes) + " bytes");
    if (!stop.text().empty()) stops.push_back(stop.text());
  }
  return stops;
}

void add_stop_tokens(Request& request, const std::vector<TokenId>& tokens) {
  std::vector<TokenId>& stops = request.stop_tokens;
  stops.insert(stops.end(), tokens.begin(), tokens.end());
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

[[noreturn]] void fail_too_long(const Field& source, const std::string& count, const Service& service) {
  source.fail("has " + count + " tokens, but this model's maximum context length is " +
                  std::to_string(service.max_model_len()) + " tokens, the reply included",
              "context_length_exceeded");
}

OutputFormat schema_format(const Field& schema, const Service& service) {
  const int depth = service.flags.max_json_depth;
  const std::optional<Json> parsed = schema.is_text() ? try_parse_json(schema.text(), depth) : schema.object();
  if (!parsed || !parsed->is_object()) {
    schema.fail("must be a JSON Schema object, with at most " + std::to_string(depth) + " levels of nesting");
  }
  return {schema_grammar(*parsed), schema};
}

OutputFormat any_object(const Field& source) { return {schema_grammar({{"type", "object"}}), source}; }

OutputFormat choice_format(const Field& field) {
  std::vector<std::string> choices;
  for (const Field& choice : field.items(kMaxChoiceWords)) choices.push_back(choice.text());
  if (choices.empty()) field.fail("must not be empty");
  return {choice_grammar(choices), field};
}

}  // namespace

std::uint64_t read_seed(const Field& seed) {
  if (seed && !seed.json().is_number_integer()) seed.fail("must be a 64-bit integer");
  if (seed && (seed.json().is_number_unsigned() || seed.json() != -1)) return seed.json().get<std::uint64_t>();
  thread_local std::mt19937_64 generator{std::random_device()()};
  return generator();
}

ReplyJob read_job(const Call& call) {
  const Field& body = call.body;
  const Service& service = call.service;
  body.refuse({"use_beam_search", "truncate_prompt_tokens", "allowed_token_ids", "bad_words", "logits_processors",
               "mm_processor_kwargs", "prompt_embeds"});
  Request request{.sampling = read_sampling(body, service.info()),
                  .choices = body["n"].integer(1, service.flags.max_choices).value_or(1),
                  .min_tokens = body["min_tokens"].integer(0).value_or(0),
                  .prompt_top_logprobs = body["prompt_logprobs"].integer(0, kMaxTopLogprobs),
                  .cache_salt = body["cache_salt"].text_or("")};
  if (body["best_of"].integer(1).value_or(1) > request.choices) body["best_of"].fail("is not supported above 'n'");
  add_stop_tokens(request, body["stop_token_ids"].tokens(service.info().vocabulary));
  if (!body["ignore_eos"].flag_or(false)) add_stop_tokens(request, service.eos_tokens);
  return {.requests = {std::move(request)},
          .text = {.stops = read_stops(body["stop"]),
                   .include_stop = body["include_stop_str_in_output"].flag_or(false),
                   .skip_special_tokens = body["skip_special_tokens"].flag_or(true)},
          .stream = body["stream"].flag_or(false)};
}

void read_max_tokens(const Field& limit, int absent, const Call& call, Request& request) {
  request.max_tokens = limit.integer(1).value_or(absent);
  if (request.min_tokens > request.max_tokens) call.body["min_tokens"].fail("must not exceed the token limit");
}

std::vector<TokenId> encode_text(const Field& source, std::string_view text, TextKind kind, const Service& service) {
  if (!service.tokenizer.exists()) source.fail("is text, but the model has no tokenizer; send token ids");
  std::optional<std::vector<TokenId>> tokens = service.tokenizer.encode(text, kind, service.max_model_len());
  if (!tokens) fail_too_long(source, "more than " + std::to_string(service.max_model_len()), service);
  return std::move(*tokens);
}

void check_prompt_size(const Field& source, std::size_t tokens, const Service& service) {
  if (tokens == 0) source.fail("must not be empty");
  if (std::cmp_greater_equal(tokens, service.max_model_len())) fail_too_long(source, std::to_string(tokens), service);
}

std::optional<OutputFormat> read_response_format(const Field& format, const Service& service) {
  if (!format) return std::nullopt;
  const std::string& type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return std::nullopt;
  if (type == "json_object") return any_object(format);
  return schema_format(format["json_schema"]["schema"].or_else(format["schema"]), service);
}

std::optional<OutputFormat> read_output_format(const Field& body, const Service& service) {
  const Field outputs = body["structured_outputs"];
  outputs.refuse({"structural_tag"});
  std::vector<OutputFormat> formats;
  if (std::optional<OutputFormat> format = read_response_format(body["response_format"], service)) {
    formats.push_back(*format);
  }
  if (outputs["json_object"].flag_or(false)) formats.push_back(any_object(outputs["json_object"]));
  if (const Field json = outputs["json"].or_else(body["guided_json"])) {
    formats.push_back(schema_format(json, service));
  }
  if (const Field choice = outputs["choice"].or_else(body["guided_choice"])) formats.push_back(choice_format(choice));
  if (const Field regex = outputs["regex"].or_else(body["guided_regex"])) {
    formats.push_back({{"regex", regex.text()}, regex});
  }
  if (const Field grammar = outputs["grammar"].or_else(body["guided_grammar"])) {
    formats.push_back({written_grammar(grammar.text()), grammar});
  }
  if (formats.size() > 1) formats[1].source.fail("cannot be combined with " + quote(formats[0].source.path()));
  return formats.empty() ? std::nullopt : std::optional(formats.front());
}

void constrain(Request& request, const std::string& grammar, const Field& source, Service& service) {
  if (!service.tokenizer.exists()) source.fail("needs a tokenizer, and the model has none");
  if (request.min_tokens > 0) source.fail("cannot be combined with 'min_tokens'");
  if (grammar.size() > kMaxGrammarBytes) source.fail("is over the limit of 1 MiB for a grammar");
  try {
    request.constraints = service.grammars->compile(grammar, request.choices);
  } catch (const ffi::Error& error) {
    source.fail("cannot be enforced: " + std::string(error.what()).substr(0, 600));
  }
  add_stop_tokens(request, service.eos_tokens);  // a finished grammar allows nothing else
}

}  // namespace windlass
