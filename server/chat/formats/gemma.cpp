// Gemma 4: <|tool_call>call:NAME{key:<|"|>text<|"|>,n:1}<tool_call|>, which is turned into JSON as it streams.
#include "server/chat/formats/gemma.h"

#include "server/chat/keyed_call.h"
#include "server/chat/tool_prompts.h"
#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Kind = ReplyPiece::Kind;

constexpr std::string_view kOpening = "<|tool_call>";
constexpr std::string_view kClosing = "<tool_call|>";

constexpr ThoughtFormat kThoughts{.parser_names = "gemma4", .opening = "<|channel>thought", .closing = "<channel|>"};

bool recognises(const TemplateTraits& traits) { return contains(traits.source, kOpening); }

// The template puts a message's text after the results of its calls, and then ends the turn with no new one begun.
// As a message of its own, the text stays where the model wrote it.
void adapt(Conversation& conversation, const TemplateTraits& traits) {
  make_arguments_objects(conversation, traits);
  Json messages = Json::array();
  for (Json& message : conversation.messages) {
    const bool has_both = message.contains("tool_calls") && !trim(text_of(message["content"])).empty();
    const Json calls = has_both ? take_calls(message) : Json();
    messages.push_back(std::move(message));
    if (!has_both) continue;
    messages.push_back(text_message("assistant", ""));
    messages.back()["tool_calls"] = calls;
  }
  conversation.messages = std::move(messages);
}

std::string write_value(const Json& value) {
  if (value.is_string()) return std::string(kGemmaQuote).append(value.get<std::string>()).append(kGemmaQuote);
  if (!value.is_structured()) return dump(value);
  std::vector<std::string> parts;
  for (const auto& [key, part] : value.items())
    parts.push_back((value.is_object() ? key + ':' : "") + write_value(part));
  return value.is_object() ? '{' + join(parts, ",") + '}' : '[' + join(parts, ",") + ']';
}

std::string write(const std::string& name, const Json& arguments) {
  return std::string(kOpening).append(kGemmaCall).append(name).append(write_value(arguments)).append(kClosing);
}

// An object or array that is open.
struct Level {
  char closer;
  Forms forms;
  bool has_members = false;
};

struct OpenCall {
  const Json* parameters;
  std::vector<Level> levels;
  Forms forms;  // of the value that comes next
};

OpenCall& call_of(ReplyScanner& scan) { return std::any_cast<OpenCall&>(scan.call); }

bool before_member(ReplyScanner& scan);

bool in_string(ReplyScanner& scan) {
  const std::size_t found = scan.held.find(kGemmaQuote);
  const std::size_t end = std::min(found, scan.held.size() - (scan.last ? 0 : partial_match(scan.held, kGemmaQuote)));
  std::string escaped;
  for (const char letter : std::string_view(scan.held).substr(0, end)) append_to_json_string(escaped, letter);
  scan.emit(Kind::arguments, found == std::string::npos ? escaped : escaped + '"');
  if (found != std::string::npos) return scan.go(before_member, found + kGemmaQuote.size(), true);
  scan.held.erase(0, end);
  return false;
}

// A number or a word, or a string in JSON's quotes, which the model slips into.
bool in_bare_value(ReplyScanner& scan) {
  const std::string_view held = scan.held;
  for (; scan.scanned < held.size(); ++scan.scanned) {
    const std::string_view rest = held.substr(scan.scanned);
    if (scan.awaits(rest, kClosing)) return false;
    if (rest.starts_with(kClosing) || (!scan.nesting.in_string && contains(",]}", rest.substr(0, 1)))) break;
    if (held.front() == '"') scan.nesting.pass(rest.front());
  }
  if (scan.scanned == held.size() && !scan.last) return false;
  const std::string_view text = trim(held.substr(0, scan.scanned));
  const std::optional<Json> plain = text.starts_with('"') || text == "null" ? try_parse_json(text) : std::nullopt;
  scan.emit(Kind::arguments, dump(plain ? *plain : typed_value(call_of(scan).forms, text)));
  return scan.go(before_member, scan.scanned, true);
}

bool before_value(ReplyScanner& scan) {
  const char first = scan.held.front();
  if (scan.awaits(scan.held, kGemmaQuote)) return false;
  if (scan.held.starts_with(kGemmaQuote)) {
    scan.emit(Kind::arguments, "\"");
    return scan.go(in_string, kGemmaQuote.size());
  }
  if (first != '{' && first != '[') return scan.open_call(in_bare_value, 0);
  call_of(scan).levels.push_back({first == '{' ? '}' : ']', call_of(scan).forms});
  scan.emit(Kind::arguments, {&first, 1});
  return scan.go(before_member, 1, true);
}

const char* separator(Level& level) { return std::exchange(level.has_members, true) ? ", " : ""; }

bool in_key(ReplyScanner& scan) {
  OpenCall& call = call_of(scan);
  // A key ends at the first colon, unless the schema has one that goes on past it.
  std::size_t end = 0;
  for (const Json* object : call.levels.back().forms) {
    for (const auto& property : keyword(*object, "properties").items()) {
      if (!contains(property.key(), ":")) continue;
      if (scan.awaits(scan.held, property.key() + ':')) return false;
      if (scan.held.starts_with(property.key() + ':')) end = std::max(end, property.key().size());
    }
  }
  if (end == 0) end = scan.find_ahead({":", kClosing});
  if (end == std::string::npos) return false;
  if (scan.held[end] != ':') return scan.go(before_member, end);
  std::string key = replace_all(trim(std::string_view(scan.held).substr(0, end)), kGemmaQuote, "");
  if (key.size() > 1 && key.starts_with('"') && key.ends_with('"')) key = key.substr(1, key.size() - 2);
  call.forms = forms_of_member(call.levels.back().forms, key, *call.parameters);
  scan.emit(Kind::arguments, separator(call.levels.back()) + dump(key) + ": ");
  return scan.go(before_value, end + 1, true);
}

bool before_member(ReplyScanner& scan) {
  OpenCall& call = call_of(scan);
  Level& level = call.levels.back();
  if (scan.awaits(scan.held, kClosing)) return false;
  if (scan.held.starts_with(',')) return scan.go(before_member, 1, true);
  // The closing tag closes all that the model has left open.
  const bool has_bracket = scan.held.starts_with('}') || scan.held.starts_with(']');
  if (has_bracket || scan.held.starts_with(kClosing)) {
    scan.emit(Kind::arguments, {&level.closer, 1});
    call.levels.pop_back();
    return scan.go(call.levels.empty() ? pass_closing : before_member, has_bracket ? 1 : 0, true);
  }
  if (level.closer == '}') return scan.open_call(in_key, 0);
  call.forms = forms_of_item(level.forms, *call.parameters);
  scan.emit(Kind::arguments, separator(level));
  return scan.go(before_value);
}

bool at_call(ReplyScanner& scan) {
  std::string_view rest = trim_left(std::string_view(scan.held).substr(scan.call_start));
  scan.awaits_word = rest.empty();
  if (scan.awaits(rest, kGemmaCall)) return false;
  if (!rest.starts_with(kGemmaCall)) return scan.abandon_call();
  rest.remove_prefix(kGemmaCall.size());
  const std::size_t brace = rest.find('{');
  const std::string name(rest.substr(0, brace));
  if (brace == std::string_view::npos && !scan.last && scan.could_become_tool(name)) return false;
  if (brace == std::string_view::npos || !scan.is_tool(name)) return scan.abandon_call();
  scan.emit(Kind::call, name);
  const Json& parameters = keyword(scan.syntax->tool_parameters, name);
  scan.call = OpenCall{.parameters = &parameters, .forms = alternatives_of(parameters, parameters)};
  return scan.go(before_value, scan.held.size() - rest.size() + brace);
}

}  // namespace

constinit const ToolFormat kGemmaCalls{.parser_names = "gemma4",
                                       .opening = kOpening,
                                       .closing = kClosing,
                                       .inner_tags = kGemmaQuote,
                                       .end_tokens = "<|tool_response>",
                                       .thoughts = &kThoughts,
                                       .recognises = recognises,
                                       .adapt = adapt,
                                       .write = write,
                                       .at_call = at_call,
                                       .grammar = gemma_grammar};

}  // namespace windlass
