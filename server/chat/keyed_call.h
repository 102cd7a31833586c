// What the formats that write each argument as a key and an unquoted value, between tags, share.
#pragma once

#include "server/chat/tool_format.h"

namespace windlass {

// The text around each part of a call, as the model writes it. The parser takes other whitespace between tags too.
struct KeyedTags {
  std::string_view before_name;
  std::string_view after_name;
  std::string_view before_key;
  std::string_view after_key;
  std::string_view before_value;  // a tag, or empty
  std::string_view padding;       // at each end of a value, and no part of it
  std::string_view after_value;
  std::string_view after_arguments;
};

// Reads a call from `call_start`, streams its arguments as JSON, and goes on to the format's `after_call`.
bool open_keyed_call(ReplyScanner& scan, const KeyedTags& tags);
std::string write_keyed_call(const std::string& name, const Json& arguments, const KeyedTags& tags);
// Throws std::invalid_argument if a strict tool asks of an unquoted value what cannot be enforced.
CallGrammar keyed_call_grammar(GrammarWriter& writer, const KeyedTags& tags);

// The templates loop over a call's arguments, which fails on those of a call that was cut short.
void make_arguments_objects(Conversation& conversation, const TemplateTraits& traits);

}  // namespace windlass
