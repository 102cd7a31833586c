#include "model_runner/checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace windlass {

using Json = nlohmann::json;

struct Config::Layer {
  std::shared_ptr<const Json> object;
  std::string label;  // what precedes a key in a message
};

namespace {

constexpr int kMaxDepth = 128;

// Printing or comparing a value recurses, so a deep one would overflow the stack.
bool is_deeper(const Json& json, int levels) {
  return json.is_structured() && (levels == 0 || std::any_of(json.begin(), json.end(), [&](const Json& item) {
                                    return is_deeper(item, levels - 1);
                                  }));
}

bool decode(const Json& json, bool& value) {
  if (json.is_boolean()) value = json.get<bool>();
  return json.is_boolean();
}

bool decode(const Json& json, double& value) {
  if (json.is_number()) value = json.get<double>();
  return json.is_number();
}

// Python writes 1e6 and 4.0 where integers are meant.
bool decode(const Json& json, std::int64_t& value) {
  double number = 0;
  if (!decode(json, number) || number != std::floor(number) || std::abs(number) > 0x1p53) return false;
  value = static_cast<std::int64_t>(number);
  return true;
}

bool decode(const Json& json, std::string& value) {
  if (json.is_string()) value = json.get<std::string>();
  return json.is_string();
}

template <class T>
bool decode(const Json& json, std::vector<T>& values) {
  const auto add = [&](const Json& item) {
    T value{};
    const bool fits = decode(item, value);
    values.push_back(std::move(value));
    return fits;
  };
  return json.is_array() ? std::all_of(json.begin(), json.end(), add) : add(json);
}

std::string kind_of(bool) { return "true or false"; }
std::string kind_of(double) { return "a number"; }
std::string kind_of(std::int64_t) { return "an integer"; }
std::string kind_of(const std::string&) { return "a string"; }
template <class T>
std::string kind_of(const std::vector<T>&) {
  return "a list, each item " + kind_of(T{});
}

std::shared_ptr<const Json> parse_json(std::string_view text, const std::string& source) {
  std::shared_ptr<const Json> value;
  try {
    value = std::make_shared<Json>(Json::parse(text));
  } catch (const Json::exception& error) {
    throw CheckpointError(source + " is not valid JSON: " + error.what());
  }
  if (is_deeper(*value, kMaxDepth)) throw CheckpointError(source + " is nested too deeply");
  return value;
}

std::string read_text(const std::filesystem::path& file) {
  const std::ifstream stream(file);
  if (!stream) throw CheckpointError("cannot read " + file.string());
  std::ostringstream text;
  text << stream.rdbuf();
  return std::move(text).str();
}

}  // namespace

Config Config::parse(std::string_view text, const std::string& source) {
  const std::shared_ptr<const Json> object = parse_json(text, source);
  if (!object->is_object()) throw CheckpointError(source + " must be a JSON object");
  Config config;
  config.layers_.push_back(std::make_shared<Layer>(Layer{object, source + ": "}));
  return config;
}

Config Config::read(const std::filesystem::path& file) { return parse(read_text(file), file.string()); }

std::vector<Config> Config::read_list(const std::filesystem::path& file) {
  const std::shared_ptr<const Json> list = parse_json(read_text(file), file.string());
  if (!list->is_array()) throw CheckpointError(file.string() + " must be a JSON list");
  std::vector<Config> items;
  for (const Json& item : *list)
    items.push_back(parse(item.dump(), file.string() + ", item " + std::to_string(items.size())));
  return items;
}

Config Config::read_if_present(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? read(file) : Config();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& layer : layers_) {
    for (auto item = layer->object->begin(); item != layer->object->end(); ++item) {
      if (holder(item.key()) == layer.get()) keys.push_back(item.key());
    }
  }
  return keys;
}

const Config::Layer* Config::holder(const std::string& key) const {
  for (const auto& layer : layers_) {
    const auto found = layer->object->find(key);
    if (found != layer->object->end() && !found->is_null()) return layer.get();
  }
  return nullptr;
}

bool Config::has(const std::string& key) const { return holder(key) != nullptr; }

bool Config::is_null(const std::string& key) const {
  return !has(key) && std::ranges::any_of(layers_, [&](const auto& layer) { return layer->object->contains(key); });
}

Config Config::child(const std::string& key) const {
  Config config;
  if (const Layer* layer = holder(key)) {
    const Json& object = layer->object->at(key);
    if (!object.is_object()) refuse(key, "must be an object");
    config.layers_.push_back(std::make_shared<Layer>(Layer{{layer->object, &object}, layer->label + key + "."}));
  }
  return config;
}

Config Config::over(const Config& fallback) const {
  Config config = *this;
  config.layers_.insert(config.layers_.end(), fallback.layers_.begin(), fallback.layers_.end());
  return config;
}

Config Config::patched(const Config& changes) const {
  const Layer& own = *layers_.front();
  const Layer& theirs = *changes.layers_.front();
  const auto object = std::make_shared<Json>(*own.object);
  object->merge_patch(*theirs.object);
  Config config;
  const std::string source = own.label.substr(0, own.label.rfind(':'));
  config.layers_.push_back(std::make_shared<Layer>(Layer{object, source + " with " + theirs.label}));
  return config;
}

template <class T>
T Config::get(const std::string& key) const {
  const Layer* layer = holder(key);
  if (!layer) refuse(key, "is missing");
  T value{};
  if (!decode(layer->object->at(key), value)) refuse(key, "must be " + kind_of(value));
  return value;
}

template bool Config::get(const std::string&) const;
template std::int64_t Config::get(const std::string&) const;
template double Config::get(const std::string&) const;
template std::string Config::get(const std::string&) const;
template std::vector<std::int64_t> Config::get(const std::string&) const;
template std::vector<bool> Config::get(const std::string&) const;
template std::vector<double> Config::get(const std::string&) const;
template std::vector<std::string> Config::get(const std::string&) const;

int Config::size(const std::string& key) const {
  const auto value = get<std::int64_t>(key);
  if (value < 1 || value > kMaxSize) refuse(key, "must be from 1 to " + std::to_string(kMaxSize));
  return static_cast<int>(value);
}

double Config::positive(const std::string& key) const {
  const auto value = get<double>(key);
  if (value <= 0) refuse(key, "must be positive");
  return value;
}

std::string Config::label() const { return layers_.empty() ? "" : layers_.back()->label; }

void Config::refuse(const std::string& key, const std::string& problem) const {
  const Layer* layer = holder(key);
  if (!layer) throw CheckpointError(label() + key + " " + problem);
  const std::string value = layer->object->at(key).dump(-1, ' ', true);
  constexpr std::size_t kShown = 160;
  throw CheckpointError(layer->label + key + " = " + value.substr(0, kShown) + (value.size() > kShown ? "... " : " ") +
                        problem);
}

}  // namespace windlass
