// Mistral: [TOOL_CALLS][{"name": …, "arguments": {…}}, …] up to Small 3.1. Later models write
// [TOOL_CALLS]NAME[ARGS]{…} for each call, Small 3.2 with [CALL_ID]ID after the name. One parser reads them all.
#include <algorithm>

#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kOpening = "[TOOL_CALLS]";
constexpr std::string_view kCallId = "[CALL_ID]";
constexpr std::string_view kArguments = "[ARGS]";
constexpr std::size_t kIdLength = 9;
constexpr std::size_t kLongestHead = 512;  // from a call's name to its arguments

constexpr ThoughtFormat kThoughts{.parser_names = "mistral", .opening = "[THINK]", .closing = "[/THINK]"};

// Clients keep ids of their own, or of another server's. Each becomes the same nine characters in every request.
void shorten_id(Json& id) {
  const std::string text = id.is_string() ? id.get<std::string>() : "";
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  if (text.size() == kIdLength && std::ranges::all_of(text, is_plain)) return;
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string digits;
  for (std::size_t hash = std::hash<std::string>()(text); digits.size() < kIdLength; hash /= kDigits.size()) {
    digits += kDigits[hash % kDigits.size()];
  }
  id = digits;
}

void add_thinking_part(Json& message) {
  Json parts = as_parts(std::move(message["content"]));
  parts.insert(parts.begin(), Json{{"type", "thinking"}, {"thinking", message["reasoning_content"]}});
  message["content"] = std::move(parts);
}

// The templates insist that the user and the assistant take turns, and agents add notes after a user or a result.
void adapt(Conversation& conversation, const TemplateTraits& traits) {
  const bool takes_turns = contains(traits.source, "must alternate");
  const bool takes_thoughts = contains(traits.source, kThoughts.closing);
  Json messages = Json::array();
  for (Json& message : conversation.messages) {
    if (message["role"] == "tool") shorten_id(message["tool_call_id"]);
    if (message.contains("tool_calls")) {
      for (Json& call : message["tool_calls"]) shorten_id(call["id"]);
    }
    if (takes_thoughts && message.contains("reasoning_content")) add_thinking_part(message);
    const Json before = messages.empty() ? Json() : messages.back()["role"];
    if (takes_turns && message["role"] == "user" && (before == "user" || before == "tool") &&
        is_only_text(message["content"])) {
      append_paragraph(messages.back()["content"], text_of(message["content"]), "\n\n");
    } else {
      messages.push_back(std::move(message));
    }
  }
  conversation.messages = std::move(messages);
}

bool in_named_call(ReplyScanner& scan) {
  const std::string_view text = trim_left(std::string_view(scan.held).substr(scan.call_start));
  const std::string_view head = text.substr(0, kLongestHead);
  const std::string_view name = trim(head.substr(0, head.find_first_of("[{")));
  const std::size_t brace = head.find('{');
  if (brace == std::string_view::npos) {
    return (scan.last || head.size() == kLongestHead || !scan.could_become_tool(name)) && scan.abandon_call();
  }
  if (!scan.is_tool(name)) return scan.abandon_call();
  scan.emit(ReplyPiece::Kind::call, name);
  return open_json_arguments(scan, scan.held.size() - text.size() + brace, false);
}

bool at_call(ReplyScanner& scan) {
  const std::string_view text = trim_left(std::string_view(scan.held).substr(scan.call_start));
  scan.awaits_word = text.empty();
  if (text.empty()) return scan.last && scan.abandon_call();
  return scan.go(text.starts_with('[') || text.starts_with('{') ? before_json_list : in_named_call);
}

// `call` follows the opening tag.
CallGrammar calls_of(GrammarWriter& writer, const std::string& call, bool repeats) {
  const std::string whole = writer.tag(kOpening) + call;
  return {repeats ? writer.repeated(whole, "") : whole, '(' + writer.text_through(kOpening) + call + ")* TEXT"};
}

// SentencePiece's models put a space before the list.
CallGrammar list_grammar(GrammarWriter& writer) { return calls_of(writer, R"(" "?)" + json_list_rule(writer), false); }

template <bool HasId>
CallGrammar named_grammar(GrammarWriter& writer) {
  const std::string id = HasId ? writer.tag(kCallId) + "/[a-zA-Z0-9]{9}/" : "";
  const auto call_to = [&](const CallableTool& tool) {
    return lark_literal(tool.name) + id + writer.tag(kArguments) + writer.json_arguments(tool);
  };
  return calls_of(writer, writer.any_call(call_to), true);
}

std::string write_list(const std::string& name, const Json& arguments) {
  return std::string(kOpening) + '[' + write_json_call(name, arguments, "arguments") + ']';
}

std::string write_named(const std::string& name, const Json& arguments) {
  return std::string(kOpening).append(name).append(kArguments) + dump(arguments);
}

template <const std::string_view& Sign>
constexpr ToolFormat variant(decltype(ToolFormat::write) write, decltype(ToolFormat::grammar) grammar) {
  return {.parser_names = "mistral",
          .opening = kOpening,
          .closing = "]",
          .inner_tags = "[CALL_ID] [ARGS]",
          .id_length = kIdLength,
          .thoughts = &kThoughts,
          .recognises =
              [](const TemplateTraits& traits) {
                return contains(traits.source, kOpening) && contains(traits.source, Sign);
              },
          .adapt = adapt,
          .write = write,
          .at_call = at_call,
          .after_call = after_list_item,
          .grammar = grammar};
}

}  // namespace

constinit const ToolFormat kMistralWithIds = variant<kCallId>(write_named, named_grammar<true>);
constinit const ToolFormat kMistralNamed = variant<kArguments>(write_named, named_grammar<false>);
constinit const ToolFormat kMistralList = variant<kOpening>(write_list, list_grammar);

}  // namespace windlass
