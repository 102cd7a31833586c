#include "server/chat/grammar.h"

#include "server/chat/gbnf.h"

namespace windlass {
namespace {

// Room for a model's usual layout, but not for the endless blanks that a lost model falls into.
constexpr const char* kJsonWhitespace = R"( |\n[ \t]{0,24})";
// A weak model may never choose to stop calling.
constexpr int kMaxForcedCalls = 16;

std::string literal(std::string_view text) { return dump(text); }

class ReplyGrammar {
 public:
  ReplyGrammar(const ReplyRules& rules, const ReplySyntax& syntax, const Tokenizer& tokenizer)
      : rules_(rules), syntax_(syntax), tokenizer_(tokenizer) {}

  std::string build() {
    const std::string thought = thinking();
    rule("start", thought + " (" + answer() + ")");
    rule("TEXT", "/(?s:.*)/");
    parts_.insert(parts_.begin(), Json::array({"reply", "lark", lark_}));
    return dump(parts_);
  }

 private:
  void rule(const std::string& name, const std::string& body) { lark_ += name + ": " + body + '\n'; }

  std::string include(const Grammar& grammar) {
    const std::string name = "part" + std::to_string(parts_.size());
    parts_.push_back(Json::array({name, grammar.kind, grammar.source}));
    return "@" + name;
  }

  // Text never matches a special token, which must be named by its id.
  std::string tag(std::string_view text) const {
    const std::optional<TokenId> token = tokenizer_.find_special(text);
    return token ? "<[" + std::to_string(*token) + "]>" : literal(text);
  }

  std::string text_through(const std::string& name, std::string_view end) {
    rule(tokenizer_.find_special(end) ? name : name + "[lazy]", "TEXT " + tag(end));
    return name;
  }

  std::string thinking() {
    if (syntax_.thinking == Thinking::never) return "";
    const std::string rest = text_through("thought", kThinkClose) + R"( "\n\n")";
    return syntax_.thinking == Thinking::begun ? rest : "(" + tag(kThinkOpen) + " " + rest + ")?";
  }

  // All of a call that follows its opening tag.
  std::string call_to(const CallableTool& tool) {
    const std::string arguments = " " + include(tool.arguments) + " ";
    const std::string named = "{\"name\": " + dump(tool.name);
    switch (syntax_.tool_format) {
      case ToolFormat::named_line: return literal(tool.name + '\n') + arguments;
      case ToolFormat::bare_json: return literal(named + ", \"parameters\": ") + arguments + literal("}");
      case ToolFormat::tagged: break;
    }
    return literal('\n' + named + ", \"arguments\": ") + arguments + literal("}\n") + " " + tag(kCallClose);
  }

  std::string calls() {
    if (syntax_.tool_format != ToolFormat::tagged) return "call";
    std::string one = tag(kCallOpen) + " call";
    if (!syntax_.parallel_calls) return one;
    return one + " (" + literal(syntax_.call_separator) + " " + one + "){0," + std::to_string(kMaxForcedCalls - 1) +
           "}";
  }

  std::string text_or_calls() {
    switch (syntax_.tool_format) {
      case ToolFormat::named_line: return R"(call | /\n(?s:.*)/)";
      case ToolFormat::bare_json: return R"(call | /[^{](?s:.*)/)";
      case ToolFormat::tagged: break;
    }
    return "(" + text_through("lead", kCallOpen) + " call)* TEXT";
  }

  std::string answer() {
    if (rules_.tools.empty()) return include(*rules_.content);
    std::string alternatives;
    for (const CallableTool& tool : rules_.tools) alternatives += (alternatives.empty() ? "" : " | ") + call_to(tool);
    rule("call", alternatives);
    if (rules_.must_call) return calls();
    return rules_.content ? calls() + " | " + include(*rules_.content) : text_or_calls();
  }

  const ReplyRules& rules_;
  const ReplySyntax& syntax_;
  const Tokenizer& tokenizer_;
  std::string lark_;
  Json parts_ = Json::array();
};

}  // namespace

Grammar schema_grammar(Json schema, bool lenient) {
  schema["x-guidance"] = {{"whitespace_pattern", kJsonWhitespace}, {"coerce_one_of", lenient}, {"lenient", lenient}};
  return {"json", dump(schema)};
}

Grammar choice_grammar(const std::vector<std::string>& choices) {
  std::string alternatives;
  for (const std::string& choice : choices) alternatives += (alternatives.empty() ? "" : " | ") + literal(choice);
  return {"lark", "start: CHOICE\nCHOICE: " + alternatives + '\n'};
}

Grammar written_grammar(const std::string& source) { return {"lark", is_gbnf(source) ? gbnf_to_lark(source) : source}; }

std::string reply_grammar(const ReplyRules& rules, const ReplySyntax& syntax, const Tokenizer& tokenizer) {
  return ReplyGrammar(rules, syntax, tokenizer).build();
}

}  // namespace windlass
