// Llama 3: the reply is {"name": …, "parameters": {…}}.
#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

bool recognises(const TemplateTraits& traits) {
  return !traits.tools_prompt.empty() && contains(traits.source, R"("parameters": )");
}

// The template takes one call at a time.
void adapt(Conversation& conversation, const TemplateTraits& /*traits*/) {
  Json messages = Json::array();
  for (Json& original : conversation.messages) {
    const Json calls = take_calls(original);
    for (const Json& call : calls) {
      messages.push_back(text_message("assistant", ""));
      messages.back()["tool_calls"] = Json::array({call});
    }
    if (calls.empty()) messages.push_back(std::move(original));
  }
  conversation.messages = std::move(messages);
}

std::string write(const std::string& name, const Json& arguments) {
  return write_json_call(name, arguments, "parameters");
}

CallGrammar grammar(GrammarWriter& writer) {
  const std::string call = json_call_rule(writer, "parameters");
  return {call, call + "| /[^{](?s:.*)/"};
}

}  // namespace

constinit const ToolFormat kBareJson{.parser_names = "llama3_json llama4_json",
                                     .closing = ";",
                                     .recognises = recognises,
                                     .adapt = adapt,
                                     .write = write,
                                     .at_answer = in_json_call,
                                     .grammar = grammar};

}  // namespace windlass
