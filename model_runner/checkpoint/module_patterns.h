// The lists by which a quantization_config picks modules: names, globs, and regular expressions after "re:".
#pragma once

#include <functional>
#include <string>

#include "model_runner/checkpoint/config.h"

namespace windlass {

// Whether the list under `key` has a decoder's module, or one that holds it. Wrappers such as language_model may
// differ.
std::function<bool(const std::string& module)> read_module_patterns(const Config& config, const std::string& key);

}  // namespace windlass
