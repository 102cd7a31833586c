// Anthropic's spelling of a conversation.
#pragma once

#include "server/api/conversation.h"

namespace windlass {

// The body's `system`, `messages`, `tools`, `tool_choice` and `thinking`.
ChatInput read_anthropic_chat(const Call& call);

}  // namespace windlass
