// What the parser of Gemma 4's calls shares with their grammar.
#pragma once

#include "server/chat/tool_format.h"

namespace windlass {

// At each end of a string, inside which nothing is escaped.
inline constexpr std::string_view kGemmaQuote = R"(<|"|>)";
inline constexpr std::string_view kGemmaCall = "call:";

// Throws std::invalid_argument if a strict tool asks what cannot be enforced in this notation.
CallGrammar gemma_grammar(GrammarWriter& writer);

}  // namespace windlass
