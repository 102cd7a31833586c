// Qwen3.5 and Qwen3-Coder: <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>.
#include "server/chat/keyed_call.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr KeyedTags kTags{.before_name = "\n<function=",
                          .after_name = ">\n",
                          .before_key = "<parameter=",
                          .after_key = ">",
                          .padding = "\n",
                          .after_value = "</parameter>",
                          .after_arguments = "</function>\n"};

bool recognises(const TemplateTraits& traits) {
  return contains(traits.tools_prompt, kCallOpen) && contains(traits.tools_prompt, kTags.before_key);
}

std::string write(const std::string& name, const Json& arguments) { return write_keyed_call(name, arguments, kTags); }

bool at_call(ReplyScanner& scan) { return open_keyed_call(scan, kTags); }

CallGrammar grammar(GrammarWriter& writer) { return keyed_call_grammar(writer, kTags); }

}  // namespace

constinit const ToolFormat kQwenXml{.parser_names = "qwen3_coder qwen3_xml",
                                    .opening = kCallOpen,
                                    .closing = kCallClose,
                                    .recognises = recognises,
                                    .adapt = make_arguments_objects,
                                    .write = write,
                                    .at_call = at_call,
                                    .grammar = grammar};

}  // namespace windlass
