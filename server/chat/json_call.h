// What the formats that write calls in JSON share.
#pragma once

#include "server/chat/tool_format.h"

namespace windlass {

// Reads {"name": …, "arguments": …} from `call_start`, and goes on to the format's `after_call`.
bool in_json_call(ReplyScanner& scan);
// Streams the object at `start` as the arguments of the call just emitted, which may be an object around it.
bool open_json_arguments(ReplyScanner& scan, std::size_t start, bool is_wrapped);

// Reads a list of such calls, or one alone, from `call_start`. A format that does has `after_list_item` for its
// `after_call`, and the bracket for its `closing`.
bool before_json_list(ReplyScanner& scan);
bool after_list_item(ReplyScanner& scan);

// A message's `tool_calls` as such a list.
std::string write_json_list(const Json& calls);
std::string json_list_rule(GrammarWriter& writer);

// `key` names the arguments.
std::string write_json_call(const std::string& name, const Json& arguments, const char* key);
// A rule for such a call to any of the tools, between two texts.
std::string json_call_rule(GrammarWriter& writer, const char* key, const char* before = "", const char* after = "");

}  // namespace windlass
