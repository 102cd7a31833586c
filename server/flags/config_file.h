// --config FILE: YAML if its name says so, and otherwise TOML.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace windlass {

// What a flag takes.
enum class ValueKind : std::uint8_t { no_such_flag, text, number_or_switch, object };
using KindOfKey = std::function<ValueKind(const std::string& key)>;

// A value as it would be typed after its flag: a table is JSON, and a list is several texts.
struct Setting {
  std::string key;
  std::vector<std::string> texts;
  bool is_from_yaml = false;
};

// Throws, naming the file and the line of a mistake in its syntax.
std::vector<Setting> read_config_file(const std::string& path, const KindOfKey& kind_of);

}  // namespace windlass
