// vLLM's flags that Windlass has under another name, has no need of, or cannot honour.
#pragma once

#include "server/commands/serve_flags.h"

namespace windlass {

// Call once the command has its own flags. --help shows none of these.
void add_vllm_flags(Command& command, ServeFlags& flags);

}  // namespace windlass
