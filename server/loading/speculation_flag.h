// --speculative-config, in vLLM's form.
#pragma once

#include <string>

#include "scheduler/drafter.h"

namespace windlass {

// `text` is "off" or a JSON object. Throws std::invalid_argument, naming what it does not take.
Speculation read_speculation(const std::string& text);

}  // namespace windlass
