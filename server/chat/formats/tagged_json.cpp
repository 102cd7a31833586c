// Qwen2.5 and Qwen3: <tool_call>{"name": …, "arguments": {…}}</tool_call>, anywhere in the reply.
#include "server/chat/json_call.h"
#include "server/support/text.h"

namespace windlass {
namespace {

bool recognises(const TemplateTraits& traits) {
  return contains(traits.tools_prompt, kCallOpen) && contains(traits.tools_prompt, "\"arguments\"");
}

std::string write(const std::string& name, const Json& arguments) {
  return "<tool_call>\n" + write_json_call(name, arguments, "arguments") + "\n</tool_call>";
}

CallGrammar grammar(GrammarWriter& writer) {
  const std::string call = json_call_rule(writer, "arguments", "\n", "\n");
  return writer.tagged_calls(call);
}

}  // namespace

constinit const ToolFormat kTaggedJson{.parser_names = "hermes qwen3_json granite4",
                                       .opening = kCallOpen,
                                       .closing = kCallClose,
                                       .recognises = recognises,
                                       .write = write,
                                       .at_call = in_json_call,
                                       .grammar = grammar};

}  // namespace windlass
