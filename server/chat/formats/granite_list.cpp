// Granite 3: <|tool_call|>[{"name": …, "arguments": {…}}, …].
#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kOpening = "<|tool_call|>";

bool recognises(const TemplateTraits& traits) { return contains(traits.tools_prompt, kOpening); }

std::string write(const std::string& name, const Json& arguments) {
  return std::string(kOpening) + '[' + write_json_call(name, arguments, "arguments") + ']';
}

// The published template shows only a message's content.
void adapt(Conversation& conversation, const TemplateTraits& traits) {
  if (contains(traits.source, "tool_calls")) return;
  for (Json& message : conversation.messages) {
    const Json calls = take_calls(message);
    if (!calls.empty()) append_text(message["content"], std::string(kOpening) + write_json_list(calls));
  }
}

// Granite 3.1 may open its answer with Qwen's tag instead, or with the list itself.
bool at_answer(ReplyScanner& scan) {
  const std::string_view start = trim_left(scan.held);
  if (start.starts_with('[')) return scan.open_call(before_json_list, 0);
  if (start.starts_with(kCallOpen))
    return scan.open_call(before_json_list, scan.held.find(kCallOpen) + kCallOpen.size());
  scan.awaits_word = start.empty();
  return (scan.last || !kCallOpen.starts_with(start)) && scan.go(in_text);
}

CallGrammar grammar(GrammarWriter& writer) {
  const std::string list = json_list_rule(writer);
  const std::string calls = writer.tag(kOpening) + list;
  return {calls, calls + "|" + writer.tag(kCallOpen) + list + "|" + list + R"(| /\s*[^<\[\s](?s:.*)/)"};
}

}  // namespace

constinit const ToolFormat kGraniteList{.parser_names = "granite",
                                        .opening = kOpening,
                                        .closing = "]",
                                        .inner_tags = kCallOpen,
                                        .recognises = recognises,
                                        .adapt = adapt,
                                        .write = write,
                                        .at_answer = at_answer,
                                        .at_call = before_json_list,
                                        .after_call = after_list_item,
                                        .grammar = grammar};

}  // namespace windlass
