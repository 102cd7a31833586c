// Phi-4: <|tool_call|>[{"name": …, "arguments": {…}}, …]<|/tool_call|> with its own template, and functools[…] with
// the one that vLLM offers. It also writes either where the other is asked for, or the list alone.
#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kOpening = "<|tool_call|>";
constexpr std::string_view kClosing = "<|/tool_call|>";
constexpr std::string_view kFunctools = "functools";

std::string tagged(const std::string& list) { return std::string(kOpening).append(list).append(kClosing); }

// As Python's json.dumps writes it, which is how the model has seen tools.
std::string spaced(const Json& value) {
  JsonNesting nesting;
  std::string text;
  for (const char letter : dump(value)) {
    nesting.pass(letter);
    text += letter;
    if (!nesting.in_string && (letter == ',' || letter == ':')) text += ' ';
  }
  return text;
}

// The template reads the tools, as text, from the system message, and shows only the content of any other.
void adapt(Conversation& conversation, const TemplateTraits& traits) {
  Json& messages = conversation.messages;
  if (traits.tools_prompt.empty() && !conversation.tools.empty()) {
    Json functions = Json::array();
    for (const Json& tool : conversation.tools) functions.push_back(tool.at("function"));
    if (messages[0]["role"] != "system") messages.insert(messages.begin(), text_message("system", ""));
    messages[0]["tools"] = spaced(functions);
  }
  if (contains(traits.source, "tool_calls")) return;
  for (Json& message : messages) {
    const Json calls = take_calls(message);
    if (!calls.empty()) append_text(message["content"], tagged(write_json_list(calls)));
  }
}

bool at_answer(ReplyScanner& scan) {
  const std::string_view start = trim_left(scan.held);
  if (scan.calls > 0 && scan.held.starts_with(kClosing)) return scan.go(before_answer, kClosing.size(), true);
  if (start.starts_with('[')) return scan.open_call(before_json_list, 0);
  scan.awaits_word = start.empty();
  return !scan.awaits(start, kClosing) && scan.go(in_text);
}

template <bool IsTagged>
CallGrammar grammar(GrammarWriter& writer) {
  const std::string list = writer.rule(json_list_rule(writer));
  const std::string rest = list + (IsTagged ? writer.tag(kClosing) : "");
  const std::string calls = writer.tag(IsTagged ? kOpening : kFunctools) + rest;
  // Text may not begin as any form of call does, nor have one later.
  return {calls, calls + '|' +
                     writer.terminal(R"(/\s*[^\[\s](?s:.*)/ & ~/(?s:.*)(functools|<\|tool_call\|>)\s*[\[{](?s:.*)/)")};
}

template <bool IsTagged>
constexpr ToolFormat variant(decltype(ToolFormat::recognises) recognises) {
  return {.parser_names = "phi4_mini_json",
          .opening = IsTagged ? kOpening : kFunctools,
          .other_opening = IsTagged ? kFunctools : kOpening,
          .closing = "]",
          .inner_tags = kClosing,
          .recognises = recognises,
          .adapt = adapt,
          .write =
              [](const std::string& name, const Json& arguments) {
                const std::string list = '[' + write_json_call(name, arguments, "arguments") + ']';
                return IsTagged ? tagged(list) : std::string(kFunctools) + list;
              },
          .at_answer = at_answer,
          .at_call = before_json_list,
          .after_call = after_list_item,
          .grammar = grammar<IsTagged>};
}

}  // namespace

constinit const ToolFormat kPhiTagged =
    variant<true>([](const TemplateTraits& traits) { return contains(traits.source, "<|/tool|>"); });
constinit const ToolFormat kPhiFunctools =
    variant<false>([](const TemplateTraits& traits) { return contains(traits.tools_prompt, "functools["); });

}  // namespace windlass
