#include "server/flags/config_file.h"

// toml++ asserts that a table's name starts well, before the check that reports a bad one.
#define TOML_ASSERT(condition) static_assert(true)
#include <toml++/toml.h>
#include <yaml-cpp/yaml.h>

#include <sstream>

#include "server/flags/toml_migration.h"
#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

void add_texts(const Json& value, std::vector<std::string>& texts) {
  if (value.is_array()) {
    for (const Json& item : value) add_texts(item, texts);
  } else if (!value.is_null()) {
    texts.push_back(value.is_string() ? value.get<std::string>() : dump(value));
  }
}

// A table that is not a flag's value only groups flags.
void add_settings(const Json& table, const KindOfKey& kind_of, std::vector<Setting>& settings) {
  for (const auto& [key, value] : table.items()) {
    if (value.is_object() && kind_of(key) == ValueKind::no_such_flag) {
      add_settings(value, kind_of, settings);
    } else {
      add_texts(value, settings.emplace_back(Setting{key, {}}).texts);
    }
  }
}

bool is_toml(const std::string& text) {
  try {
    return !toml::parse(text).empty();
  } catch (const toml::parse_error&) {
    return false;
  }
}

Json parse_toml(const std::string& text, const KindOfKey& kind_of) {
  try {
    const toml::table table = toml::parse(migrate_to_toml(text, kind_of, is_toml));
    std::ostringstream json;
    json << toml::json_formatter(table);
    return parse_json(json.view());
  } catch (const toml::parse_error& error) {
    throw std::invalid_argument("line " + std::to_string(error.source().begin.line) + ": " + error.what());
  }
}

// A flag's own value stays as it is written, so that a name such as 1.10 is not read as a number.
Json from_yaml(const YAML::Node& node, int maps_above, int depth = 0) {
  if (depth > kMaxJsonDepth) throw std::invalid_argument("it is nested too deeply");
  Json json;
  if (node.IsMap()) {
    json = Json::object();
    for (const auto& entry : node) json[entry.first.Scalar()] = from_yaml(entry.second, maps_above + 1, depth + 1);
  } else if (node.IsSequence()) {
    json = Json::array();
    for (const YAML::Node& item : node) json.push_back(from_yaml(item, maps_above, depth + 1));
  } else if (node.IsScalar()) {
    json = node.Scalar();
    if (maps_above < 2 || node.Tag() != "?") return json;
    const std::optional<Json> number = try_parse_json(replace_all(node.Scalar(), "_", ""));
    if (number && number->is_number()) return *number;
    if (bool truth = false; YAML::convert<bool>::decode(node, truth)) return truth;
  }
  return json;
}

Json parse_yaml(const std::string& text) {
  try {
    Json table = Json::object();
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (document.IsNull()) continue;
      if (!document.IsMap()) throw std::invalid_argument("write each line as flag: value");
      table.update(from_yaml(document, 0));
    }
    return table;
  } catch (const YAML::Exception& error) {
    throw std::invalid_argument("line " + std::to_string(error.mark.line + 1) + ": " + error.msg);
  }
}

bool is_yaml(const std::string& path, const std::string& text) {
  const std::string name = to_lower(path);
  return (name.ends_with(".yaml") || name.ends_with(".yml")) && !opens_as_toml(text);
}

}  // namespace

std::vector<Setting> read_config_file(const std::string& path, const KindOfKey& kind_of) {
  if (std::filesystem::is_directory(path)) throw std::invalid_argument(path + " is a folder, not a config file");
  const std::string text = as_unix_text(read_file(path));
  std::vector<Setting> settings;
  try {
    if (text.find('\0') != std::string::npos) throw std::invalid_argument("it is not UTF-8 text; save it as that");
    const bool yaml = is_yaml(path, text);
    add_settings(yaml ? parse_yaml(text) : parse_toml(text, kind_of), kind_of, settings);
    for (Setting& setting : settings) setting.is_from_yaml = yaml;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(path + ": " + error.what());
  }
  return settings;
}

}  // namespace windlass
