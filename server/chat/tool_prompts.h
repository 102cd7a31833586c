// Rewrites a conversation's tools, calls and results for templates that do not take OpenAI's form of them.
#pragma once

#include "server/chat/chat_template.h"

namespace windlass {

// An untrained model starts a new line after a call whatever it means to write next. If that line could only be
// another call, it would never stop calling.
inline constexpr std::string_view kDescribedCallSeparator;

// For a template that knows nothing of tools: all becomes text, asking for calls in `format`.
void describe_tools_in_text(Conversation& conversation, const ToolFormat& format);

Json text_message(const char* role, std::string text);
// Removes a message's calls, and returns them.
Json take_calls(Json& from);

// `content` is a string or a list of parts.
void append_text(Json& content, std::string_view text);
// With `separator` first, unless `content` is empty.
void append_paragraph(Json& content, const std::string& text, const char* separator);

}  // namespace windlass
