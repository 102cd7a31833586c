#include "server/api/options.h"

#include <algorithm>

#include "server/api/sampling_fields.h"

namespace windlass {
namespace {

constexpr std::size_t kMaxStops = 256;
constexpr std::size_t kMaxStopBytes = 1024;
constexpr std::size_t kMaxChoiceWords = 1 << 16;

[[noreturn]] void fail_too_long(const Field& source, const std::string& count, const Service& service) {
  source.fail("has " + count + " tokens, but this model's maximum context length is " +
                  std::to_string(service.max_model_len()) + " tokens, the reply included",
              kContextLengthExceeded);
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

std::optional<OutputFormat> read_response_format(const Field& format, const Service& service) {
  if (!format) return std::nullopt;
  const std::string& type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return std::nullopt;
  if (type == "json_object") return any_object(format);
  const Field schema = format["json_schema"]["schema"].or_else(format["schema"]);
  return schema ? schema_format(schema, service) : OutputFormat{schema_grammar(Json::object()), format};
}

}  // namespace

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

ReplyJob read_job(const Call& call) {
  const Field& body = call.body;
  const Service& service = call.service;
  body.refuse({"use_beam_search", "logits_processors", "prompt_embeds"});
  Request request{.sampling = read_sampling(call),
                  .choices = body["n"].integer(1, service.flags.max_choices).value_or(1),
                  .min_tokens = body["min_tokens"].integer(0).value_or(0),
                  .prompt_top_logprobs = body["prompt_logprobs"].integer(0, kMaxTopLogprobs),
                  .cache_salt = body["cache_salt"].text_or("")};
  if (body["best_of"].integer(1).value_or(1) > request.choices) body["best_of"].fail("is not supported above 'n'");
  add_stop_tokens(request, body["stop_token_ids"].tokens(service.info().vocabulary));
  std::vector<std::string> stops = read_stops(body["stop"]);
  if (!body["ignore_eos"].flag_or(false)) {
    add_stop_tokens(request, service.eos_tokens);
    stops.insert(stops.end(), service.defaults.stops.begin(), service.defaults.stops.end());
  }
  return {.requests = {std::move(request)},
          .text = TextOptions{.stops = std::move(stops),
                              .include_stop = body["include_stop_str_in_output"].flag_or(false),
                              .skip_special_tokens = body["skip_special_tokens"].flag_or(true)},
          .stream = body["stream"].flag_or(false),
          .filter = read_token_filter(call)};
}

void read_max_tokens(const Field& limit, int absent, const Call& call, Request& request) {
  request.max_tokens =
      std::min(limit.integer(1).value_or(absent), call.service.defaults.max_tokens.value_or(INT32_MAX));
  if (request.min_tokens > request.max_tokens) call.body["min_tokens"].fail("must not exceed the token limit");
}

std::vector<TokenId> encode_text(const Field& source, std::string_view text, TextKind kind, const Call& call,
                                 bool may_overflow) {
  const Service& service = call.service;
  const int most =
      std::max(service.max_model_len(), may_overflow || call.body["truncate_prompt_tokens"] ? kMaxTokensToCount : 0);
  if (!service.tokenizer.exists()) source.fail("is text, but the model has no tokenizer; send token ids");
  std::optional<std::vector<TokenId>> tokens = service.tokenizer.encode(text, kind, most);
  if (!tokens) fail_too_long(source, "more than " + std::to_string(most), service);
  return std::move(*tokens);
}

bool truncate_prompt(const Call& call, Request& request) {
  const Field field = call.body["truncate_prompt_tokens"];
  const std::optional<int> asked = field.integer(-1);
  if (!asked) return false;
  if (*asked == 0) field.fail("must be -1, or at least 1");
  const int context = call.service.max_model_len();
  const int kept = *asked > 0 ? *asked : context - (request.max_tokens < context ? request.max_tokens : 1);
  const Field side = call.body["truncation_side"];
  const bool keeps_start = side && side.one_of({"left", "right"}) == "right";
  const auto size = static_cast<int>(request.prompt.size());
  if (size <= kept) return false;

  const int first = keeps_start ? 0 : size - kept;
  request.prompt = {request.prompt.begin() + first, request.prompt.begin() + first + kept};
  const auto is_outside = [&](const MediaSpan& span) {
    return span.offset + span.grid.tokens() <= 0 || span.offset >= kept;
  };
  for (std::size_t index = 0; index < request.media.size(); ++index) {
    MediaSpan& span = request.media[index];
    span.offset -= first;
    const bool is_cut = !is_outside(span) && (span.offset < 0 || span.offset + span.grid.tokens() > kept);
    if (is_cut || (span.first_row > 0 && is_outside(span) != is_outside(request.media[index - 1]))) {
      field.fail("would cut through an image or video");
    }
  }
  std::erase_if(request.media, is_outside);
  return true;
}

void check_prompt_size(const Field& source, std::size_t tokens, const Service& service) {
  if (tokens == 0) source.fail("must not be empty");
  if (std::cmp_greater_equal(tokens, service.max_model_len())) fail_too_long(source, std::to_string(tokens), service);
}

std::optional<OutputFormat> read_output_format(const Field& body, const Field& own, const Service& service) {
  const Field outputs = body["structured_outputs"];
  outputs.refuse({"structural_tag"});
  std::vector<OutputFormat> formats;
  if (std::optional<OutputFormat> format = read_response_format(own, service)) {
    formats.push_back(*format);
  }
  if (outputs["json_object"].flag_or(false)) formats.push_back(any_object(outputs["json_object"]));
  if (const Field json = outputs["json"].or_else(body["guided_json"])) {
    formats.push_back(schema_format(json, service));
  }
  if (const Field choice = outputs["choice"].or_else(body["guided_choice"])) formats.push_back(choice_format(choice));
  if (const Field regex = outputs["regex"].or_else(body["guided_regex"])) {
    formats.push_back({Grammar{"regex", regex.text()}, regex});
  }
  if (const Field grammar = outputs["grammar"].or_else(body["guided_grammar"])) {
    formats.push_back({written_grammar(grammar.text()), grammar});
  }
  // llama.cpp's, whose clients send an empty grammar for none.
  if (body["json_schema"]) formats.push_back(schema_format(body["json_schema"], service));
  if (const Field grammar = body["grammar"]; !grammar.text_or("").empty()) {
    formats.push_back({written_grammar(grammar.text()), grammar});
  }
  if (formats.size() > 1) formats[1].source.fail("cannot be combined with " + quote(formats[0].source.path()));
  return formats.empty() ? std::nullopt : std::optional(formats.front());
}

void constrain(ReplyJob& job, const ReplyRules& rules, const ReplySyntax& syntax, const Field& source,
               const Call& call) {
  Service& service = call.service;
  Request& request = job.requests.front();
  call.check_wanted();
  if (!service.tokenizer.exists()) source.fail("needs a tokenizer, and the model has none");
  if (request.min_tokens > 0) source.fail("cannot be combined with 'min_tokens'");
  try {
    job.grammar = service.grammars->compile(rules, syntax);
  } catch (const std::invalid_argument& error) {
    source.fail(std::string("cannot be enforced: ") + error.what());
  } catch (const ffi::Error& error) {
    source.fail("cannot be enforced: " + std::string(error.what()).substr(0, 600));
  }
  add_stop_tokens(request, service.turn_ends);  // a finished grammar allows nothing else
}

}  // namespace windlass
