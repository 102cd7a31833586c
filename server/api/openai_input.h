// OpenAI's spelling of a conversation: that of chat completions, and the pieces of it that Responses shares.
#pragma once

#include "server/api/conversation.h"

namespace windlass {

// The body's `messages`, `tools` and `tool_choice`.
ChatInput read_chat(const Call& call);

// One of the roles that a message may have, as templates name it.
std::string template_role(const std::string& role);
// Adds a string or a list of parts to the latest message.
void read_content(const Field& content, bool is_assistants, ChatInput& input);
// Those that are not JSON, as after a call that was cut short, stay a string.
Json read_arguments(const Field& arguments);

// Chat completions nest a function's fields, and Responses does not.
inline Field function_of(const Field& tool) { return tool["function"].or_else(tool); }
// As a Toolset takes it.
Json read_function(const Field& function);
// `names_of` gives the functions that an entry of `tool_choice` stands for.
void read_tool_choice(const Field& body, const std::function<std::set<std::string>(const Field&)>& names_of,
                      Toolset& tools);

}  // namespace windlass
