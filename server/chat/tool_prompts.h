// Rewrites a conversation's tools, calls and results for templates that do not take OpenAI's form of them.
#pragma once

#include "server/chat/chat_template.h"

namespace windlass {

// For a template that knows nothing of tools: all becomes text, asking for calls in `format`.
void describe_tools_in_text(Conversation& conversation, const ToolFormat& format);

Json text_message(const char* role, std::string text);
// Removes a message's calls, and returns them.
Json take_calls(Json& from);

// In these, `content` is a string or a list of parts.
bool is_only_text(const Json& content);
// Its texts, with newlines between.
std::string text_of(const Json& content);
Json as_parts(Json content);
void append_text(Json& content, std::string_view text);
// With `separator` first, unless `content` is empty.
void append_paragraph(Json& content, const std::string& text, const char* separator);

}  // namespace windlass
