// The grammar of a string that is written as it is, between tags, with nothing escaped.
#pragma once

#include "server/chat/grammar.h"

namespace windlass {

// Throws std::invalid_argument if the tool is strict, and `schema` has one of the keywords.
void refuse_if_strict(const CallableTool& tool, const Json& schema, std::initializer_list<const char*> keywords);
// The string, `padding` and the closing tag. Throws as above for what cannot be enforced on it.
std::string unquoted_text_rule(GrammarWriter& writer, const CallableTool& tool, const Json& schema,
                               std::string_view padding, std::string_view closing);

}  // namespace windlass
