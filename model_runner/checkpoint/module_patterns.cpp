#include "model_runner/checkpoint/module_patterns.h"

#include <fnmatch.h>
#include <regex.h>

#include <algorithm>

namespace windlass {
namespace {

// POSIX's expressions cover those in use. One that they do not take matches nothing, which changes only dummy weights.
bool matches_expression(const std::string& expression, const std::string& module) {
  regex_t compiled;
  if (regcomp(&compiled, ("^" + expression).c_str(), REG_EXTENDED | REG_NOSUB) != 0) return false;
  const bool found = regexec(&compiled, module.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return found;
}

std::string from_layers(const std::string& name) {
  const std::size_t at = name.find("layers.");
  return at == std::string::npos || name.find("vis") < at ? name : name.substr(at);
}

}  // namespace

std::function<bool(const std::string&)> read_module_patterns(const Config& config, const std::string& key) {
  return [patterns = config.get<std::vector<std::string>>(key, {})](const std::string& module) {
    const std::string name = from_layers(module) + ".";
    return std::ranges::any_of(patterns, [&](const std::string& pattern) {
      if (pattern.starts_with("re:")) return matches_expression(pattern.substr(3), module);
      return pattern == "Linear" || fnmatch((from_layers(pattern) + ".*").c_str(), name.c_str(), 0) == 0;
    });
  };
}

}  // namespace windlass
