// GLM-4.5: <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>.
#include "server/chat/keyed_call.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr KeyedTags kTags{.after_name = "\n",
                          .before_key = "<arg_key>",
                          .after_key = "</arg_key>",
                          .before_value = "<arg_value>",
                          .after_value = "</arg_value>"};

constexpr ThoughtFormat kThoughts{.parser_names = "glm45 glm47",
                                  .opening = kThinkTags.opening,
                                  .closing = kThinkTags.closing,
                                  .before_answer = "\n",
                                  .lead = "\n"};

bool recognises(const TemplateTraits& traits) {
  return contains(traits.tools_prompt, kCallOpen) && contains(traits.tools_prompt, kTags.before_key);
}

std::string write(const std::string& name, const Json& arguments) { return write_keyed_call(name, arguments, kTags); }

bool at_call(ReplyScanner& scan) { return open_keyed_call(scan, kTags); }

CallGrammar grammar(GrammarWriter& writer) { return keyed_call_grammar(writer, kTags); }

}  // namespace

constinit const ToolFormat kGlmPairs{.parser_names = "glm45 glm47",
                                     .opening = kCallOpen,
                                     .closing = kCallClose,
                                     .inner_tags = "<arg_key> </arg_key> <arg_value> </arg_value>",
                                     .thoughts = &kThoughts,
                                     .recognises = recognises,
                                     .adapt = make_arguments_objects,
                                     .write = write,
                                     .at_call = at_call,
                                     .grammar = grammar};

}  // namespace windlass
