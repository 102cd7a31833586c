// GLM-4 and GLM-4-0414: the reply's first line is a function's name, before its arguments, or is empty.
#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

bool recognises(const TemplateTraits& traits) {
  const bool reads_tools_variable = !traits.tools_prompt.empty() && contains(traits.source, "observation");
  return contains(traits.source, "metadata") && (traits.reads_tools_from_message || reads_tools_variable);
}

// The template reads a call's name from `metadata`.
void adapt(Conversation& conversation, const TemplateTraits& traits) {
  Json messages = Json::array();
  if (traits.reads_tools_from_message && !conversation.tools.empty()) {
    messages.push_back(text_message("system", ""));
    messages.back()["tools"] = conversation.tools;
  }
  for (Json& original : conversation.messages) {
    const Json calls = take_calls(original);
    if (original["role"] == "tool") original["role"] = "observation";
    messages.push_back(std::move(original));
    for (const Json& call : calls) {
      messages.push_back(text_message("assistant", dump(call.at("function").at("arguments"))));
      messages.back()["metadata"] = call.at("function").at("name");
    }
  }
  conversation.messages = std::move(messages);
}

std::string write(const std::string& name, const Json& arguments) { return name + '\n' + dump(arguments); }

bool in_first_line(ReplyScanner& scan) {
  const std::size_t end = scan.held.find('\n');
  if (end == 0) return scan.go(in_text, 1);
  const std::string line = scan.held.substr(0, end);
  const std::size_t next = scan.held.find_first_not_of(kWhitespace, end);
  if (next == std::string::npos && !scan.last) {
    scan.awaits_word = end != std::string::npos;
    if (scan.could_become_tool(line)) return false;
  }
  if (next == std::string::npos || scan.held[next] != '{' || !scan.is_tool(line)) return scan.go(in_text);
  scan.emit(ReplyPiece::Kind::call, line);
  return open_json_arguments(scan, next, false);
}

CallGrammar grammar(GrammarWriter& writer) {
  const std::string call = writer.any_call(
      [&](const CallableTool& tool) { return lark_literal(tool.name + '\n') + writer.json_arguments(tool); });
  return {call, call + R"(| /\n(?s:.*)/)"};
}

}  // namespace

constinit const ToolFormat kNamedLine{.parser_names = "glm4",
                                      .closing = ";",
                                      .recognises = recognises,
                                      .adapt = adapt,
                                      .write = write,
                                      .at_answer = in_first_line,
                                      .grammar = grammar};

}  // namespace windlass
