#include "server/chat/grammar.h"

#include <stdexcept>
#include <utility>

#include "server/chat/gbnf.h"
#include "server/chat/schema.h"
#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// Room for a model's usual layout, but not for the endless blanks that a lost model falls into.
constexpr const char* kJsonWhitespace = R"( |\n[ \t]{0,24})";
// A weak model may never choose to stop calling.
constexpr int kMaxForcedCalls = 16;

void check_size(std::size_t bytes) {
  if (bytes > kMaxGrammarBytes) throw std::invalid_argument("it is over the limit of 1 MiB for a grammar");
}

}  // namespace

std::string lark_literal(std::string_view text) { return ' ' + dump(text) + ' '; }

GrammarWriter::GrammarWriter(ReplyRules rules, const ReplySyntax& syntax, const Tokenizer& tokenizer)
    : rules_(std::move(rules)), syntax_(syntax), tokenizer_(tokenizer) {
  std::size_t bytes = 0;
  for (CallableTool& tool : rules_.tools) {
    check_size(bytes += dump(tool.parameters).size());
    tool.parameters = mend_parameters(std::move(tool.parameters), !tool.strict);
  }
}

std::string GrammarWriter::build() {
  // The parser drops the lead. Where the content could begin with the same character, it must therefore be there.
  const bool needs_lead = rules_.content && rules_.content->kind != "json" && !rules_.must_call;
  const std::string lead = syntax_.lead.empty() ? "" : lark_literal(syntax_.lead) + (needs_lead ? "" : "?");
  const std::string thought = thinking();
  const std::string start = "start: " + lead + thought + " (" + answer() + ")\nTEXT: /(?s:.*)/\n";
  parts_.insert(parts_.begin(), Json::array({"reply", "lark", start + lark_}));
  std::string grammar = dump(parts_);
  check_size(grammar.size());
  return grammar;
}

std::string GrammarWriter::declare() { return " rule" + std::to_string(rule_count_++) + ' '; }

void GrammarWriter::define(const std::string& name, const std::string& body) {
  lark_.append(trim(name)).append(": ").append(body).append("\n");
  check_size(lark_.size());
}

std::string GrammarWriter::rule(const std::string& body, bool lazy) {
  std::string name = declare();
  define(lazy ? std::string(trim(name)) + "[lazy]" : name, body);
  return name;
}

std::string GrammarWriter::terminal(const std::string& expression) {
  std::string name = " TEXT" + std::to_string(rule_count_++) + ' ';
  define(name, expression);
  return name;
}

std::string GrammarWriter::include(const Grammar& grammar) {
  included_bytes_ += grammar.source.size();
  check_size(included_bytes_);
  const std::string name = "part" + std::to_string(parts_.size());
  parts_.push_back(Json::array({name, grammar.kind, grammar.source}));
  return " @" + name + ' ';
}

std::string GrammarWriter::tag(std::string_view text) const {
  std::string expression;
  std::string plain;
  for (const std::string_view piece : split_at_brackets(text)) {
    const std::optional<TokenId> token = tokenizer_.find_special(piece);
    if (token && !plain.empty()) expression += lark_literal(std::exchange(plain, {}));
    token ? expression += " <[" + std::to_string(*token) + "]> " : plain += piece;
  }
  return plain.empty() && !expression.empty() ? expression : expression + lark_literal(plain);
}

std::string GrammarWriter::text_through(std::string_view end, const std::string& text) {
  return rule(terminal(text) + tag(end), !tokenizer_.find_special(end));
}

std::string GrammarWriter::json_arguments(const CallableTool& tool) {
  return include(mended_schema_grammar(tool.parameters, !tool.strict));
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

CallGrammar GrammarWriter::tagged_calls(const std::string& call, std::string_view separator) {
  const ToolFormat& format = *syntax_.tool_format;
  const std::string closed = call + tag(format.closing);
  return {repeated(tag(format.opening) + closed, syntax_.separates_calls ? separator : ""),
          "(" + text_through(format.opening) + closed + ")* TEXT"};
}

std::string GrammarWriter::thinking() {
  if (syntax_.thinking == Thinking::never) return "";
  const ThoughtFormat& format = *syntax_.thoughts;
  const std::string rest = text_through(format.closing) + tag(format.before_answer);
  return syntax_.thinking == Thinking::possible ? "(" + tag(format.opening) + rest + ")?" : rest;
}

std::string GrammarWriter::answer() {
  // A format that marks its answers has no thinking only where the prompt ends inside one.
  const std::string_view opening = syntax_.thinking == Thinking::never ? "" : syntax_.tool_format->before_content;
  const auto content = [&] { return (opening.empty() ? "" : tag(opening)) + include(*rules_.content); };
  if (rules_.tools.empty()) return content();
  const CallGrammar grammar = syntax_.tool_format->grammar(*this);
  if (rules_.must_call) return grammar.calls;
  return rules_.content ? grammar.calls + "|" + content() : grammar.text_or_calls;
}

// One that is too large is refused when it is included.
Grammar schema_grammar(const Json& schema) {
  return mended_schema_grammar(dump(schema).size() > kMaxGrammarBytes ? schema : mend_schema(schema), false);
}

Grammar mended_schema_grammar(Json schema, bool lenient) {
  if (!schema.is_object()) schema = {{"allOf", Json::array({std::move(schema)})}};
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
