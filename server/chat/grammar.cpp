#include "server/chat/grammar.h"

#include <stdexcept>

#include "server/chat/gbnf.h"
#include "server/chat/tool_format.h"

namespace windlass {
namespace {

// Room for a model's usual layout, but not for the endless blanks that a lost model falls into.
constexpr const char* kJsonWhitespace = R"( |\n[ \t]{0,24})";
// A weak model may never choose to stop calling.
constexpr int kMaxForcedCalls = 16;

}  // namespace

std::string lark_literal(std::string_view text) { return ' ' + dump(text) + ' '; }

std::string GrammarWriter::build() {
  const std::string thought = thinking();
  const std::string start = "start: " + thought + " (" + answer() + ")\nTEXT: /(?s:.*)/\n";
  parts_.insert(parts_.begin(), Json::array({"reply", "lark", start + lark_}));
  return dump(parts_);
}

std::string GrammarWriter::rule(const std::string& body, bool lazy) {
  const std::string name = "rule" + std::to_string(rule_count_++);
  lark_ += name + (lazy ? "[lazy]: " : ": ") + body + '\n';
  return ' ' + name + ' ';
}

std::string GrammarWriter::include(const Grammar& grammar) {
  included_bytes_ += grammar.source.size();
  if (included_bytes_ > kMaxGrammarBytes) throw std::invalid_argument("it is over the limit of 1 MiB for a grammar");
  const std::string name = "part" + std::to_string(parts_.size());
  parts_.push_back(Json::array({name, grammar.kind, grammar.source}));
  return " @" + name + ' ';
}

std::string GrammarWriter::tag(std::string_view text) const {
  const std::optional<TokenId> token = tokenizer_.find_special(text);
  return token ? " <[" + std::to_string(*token) + "]> " : lark_literal(text);
}

std::string GrammarWriter::text_through(std::string_view end, const std::string& text) {
  const std::string terminal = "TEXT" + std::to_string(rule_count_);
  lark_ += terminal + ": " + text + '\n';
  return rule(terminal + tag(end), !tokenizer_.find_special(end));
}

std::string GrammarWriter::json_arguments(const CallableTool& tool) {
  return include(schema_grammar(tool.parameters, !tool.strict));
}

std::string GrammarWriter::any_call(const std::function<std::string(const CallableTool&)>& call_to) {
  std::string alternatives;
  for (const CallableTool& tool : rules_.tools) alternatives += (alternatives.empty() ? "" : "|") + call_to(tool);
  return rule(alternatives);
}

std::string GrammarWriter::repeated(const std::string& call, std::string_view separator) const {
  if (!syntax_.parallel_calls) return call;
  return call + "(" + lark_literal(separator) + call + "){0," + std::to_string(kMaxForcedCalls - 1) + "} ";
}

CallGrammar GrammarWriter::tagged_calls(const std::string& call) {
  const ToolFormat& format = *syntax_.tool_format;
  const std::string closed = call + tag(format.closing);
  return {repeated(tag(format.opening) + closed, syntax_.call_separator),
          "(" + text_through(format.opening) + closed + ")* TEXT"};
}

std::string GrammarWriter::thinking() {
  if (syntax_.thinking == Thinking::never) return "";
  const std::string rest = text_through(kThinkClose) + lark_literal("\n\n");
  return syntax_.thinking == Thinking::possible ? "(" + tag(kThinkOpen) + rest + ")?" : rest;
}

std::string GrammarWriter::answer() {
  if (rules_.tools.empty()) return include(*rules_.content);
  const CallGrammar grammar = syntax_.tool_format->grammar(*this);
  if (rules_.must_call) return grammar.calls;
  return rules_.content ? grammar.calls + "|" + include(*rules_.content) : grammar.text_or_calls;
}

Grammar schema_grammar(Json schema, bool lenient) {
  schema["x-guidance"] = {{"whitespace_pattern", kJsonWhitespace}, {"coerce_one_of", lenient}, {"lenient", lenient}};
  return {"json", dump(schema)};
}

Grammar choice_grammar(const std::vector<std::string>& choices) {
  std::string alternatives;
  for (const std::string& choice : choices) alternatives += (alternatives.empty() ? "" : "|") + lark_literal(choice);
  return {"lark", "start: CHOICE\nCHOICE: " + alternatives + '\n'};
}

Grammar written_grammar(const std::string& source) { return {"lark", is_gbnf(source) ? gbnf_to_lark(source) : source}; }

std::string reply_grammar(const ReplyRules& rules, const ReplySyntax& syntax, const Tokenizer& tokenizer) {
  return GrammarWriter(rules, syntax, tokenizer).build();
}

}  // namespace windlass
