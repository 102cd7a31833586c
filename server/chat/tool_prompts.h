// Rewrites a conversation's tools, calls and results for templates that do not take OpenAI's form of them.
#pragma once

#include "server/chat/chat_template.h"

namespace windlass {

// An untrained model starts a new line after a call whatever it means to write next. If that line could only be
// another call, it would never stop calling.
inline constexpr std::string_view kDescribedCallSeparator;

// For a template that knows nothing of tools: all becomes text, asking for calls in `format`.
void describe_tools_in_text(Conversation& conversation, ToolFormat format);

// For ToolFormat::named_line, whose template reads tools from a message and a call's name from `metadata`.
void move_tools_into_messages(Conversation& conversation);

// For ToolFormat::bare_json, whose template takes one call at a time.
void give_each_call_a_message(Conversation& conversation);

// `content` is a string or a list of parts.
void append_text(Json& content, std::string_view text);

}  // namespace windlass
