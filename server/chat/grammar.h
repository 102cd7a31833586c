// What a reply may be, as grammars for llguidance.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/chat/reply_syntax.h"
#include "server/chat/tokenizer.h"
#include "server/support/json.h"

namespace windlass {

inline constexpr std::size_t kMaxGrammarBytes = 1 << 20;

struct Grammar {
  std::string kind;  // lark, json or regex
  std::string source;
};

// Takes a schema as a client wrote it.
Grammar schema_grammar(const Json& schema);
// Takes one that mend_schema gave. If `lenient`, keywords that cannot be enforced are ignored instead of refused.
Grammar mended_schema_grammar(Json schema, bool lenient);
Grammar choice_grammar(const std::vector<std::string>& choices);
// Takes Lark or GBNF.
Grammar written_grammar(const std::string& source);

struct CallableTool {
  std::string name;
  Json parameters;  // a schema
  bool strict = false;
};

struct ReplyRules {
  std::optional<Grammar> content;   // empty allows any text
  std::vector<CallableTool> tools;  // empty leaves calls unconstrained
  bool must_call = false;
};

struct CallGrammar;

// This and GrammarWriter return expressions in Lark, with a space at each end so that they can be joined.
std::string lark_literal(std::string_view text);

// Collects the rules of one reply's grammar.
class GrammarWriter {
 public:
  GrammarWriter(ReplyRules rules, const ReplySyntax& syntax, const Tokenizer& tokenizer);

  std::string build();

  std::string include(const Grammar& grammar);
  // A rule that may be used before it is defined.
  std::string declare();
  void define(const std::string& name, const std::string& body);
  std::string rule(const std::string& body, bool lazy = false);
  std::string terminal(const std::string& expression);
  // As text, but for its special tokens, which text never matches.
  std::string tag(std::string_view text) const;
  // A match of `text`, a terminal's expression, through the first `end`, which is a tag.
  std::string text_through(std::string_view end, const std::string& text = "TEXT");
  std::string json_arguments(const CallableTool& tool);
  // What `call_to` gives for any one of the tools.
  std::string any_call(const std::function<std::string(const CallableTool&)>& call_to);
  // As many as the reply may have, and at least one.
  std::string repeated(const std::string& call, std::string_view separator) const;
  // `call` is what stands between the format's opening and closing tags.
  CallGrammar tagged_calls(const std::string& call, std::string_view separator = "\n");

 private:
  std::string thinking();
  std::string answer();

  ReplyRules rules_;
  const ReplySyntax& syntax_;
  const Tokenizer& tokenizer_;
  std::string lark_;
  int rule_count_ = 0;
  std::size_t included_bytes_ = 0;
  Json parts_ = Json::array();
};

// The grammar of a whole reply, reasoning included, in the form that GrammarCompiler takes.
// Throws std::invalid_argument if the format cannot enforce the rules.
std::string reply_grammar(const ReplyRules& rules, const ReplySyntax& syntax, const Tokenizer& tokenizer);

}  // namespace windlass
