// What a reply may be, as grammars for llguidance.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/chat/reply_syntax.h"
#include "server/chat/tokenizer.h"
#include "server/json.h"

namespace windlass {

struct Grammar {
  std::string kind;  // lark, json or regex
  std::string source;
};

// If `lenient`, keywords that cannot be enforced are ignored instead of refused.
Grammar schema_grammar(Json schema, bool lenient = false);
Grammar choice_grammar(const std::vector<std::string>& choices);
// Takes Lark or GBNF.
Grammar written_grammar(const std::string& source);

struct CallableTool {
  std::string name;
  Grammar arguments;
};

struct ReplyRules {
  std::optional<Grammar> content;   // empty allows any text
  std::vector<CallableTool> tools;  // empty leaves calls unconstrained
  bool must_call = false;
};

// The grammar of a whole reply, reasoning included, in the form that GrammarCompiler takes.
std::string reply_grammar(const ReplyRules& rules, const ReplySyntax& syntax, const Tokenizer& tokenizer);

}  // namespace windlass
