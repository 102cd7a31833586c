#include "server/json.h"

#include <fstream>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace windlass {
namespace {

// A value costs many times its text in memory, and an ordered object finds each new key by a linear search.
constexpr std::size_t kMaxValues = 1 << 22;
constexpr std::size_t kMaxKeys = 1 << 19;
constexpr std::size_t kMaxKeysInObject = 1 << 12;

std::size_t end_of_string(std::string_view text, std::size_t quote) {
  std::size_t at = quote + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at;
}

void check_size(std::string_view text, int max_depth) {
  std::vector<std::size_t> open_keys;
  std::size_t values = 0;
  std::size_t keys = 0;
  const auto bound = [](std::size_t count, std::size_t most, const char* what) {
    if (count > most) throw std::invalid_argument("it has more than " + std::to_string(most) + " " + what);
  };
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      at = end_of_string(text, at);
    } else if (letter == '[' || letter == '{') {
      open_keys.push_back(0);
      bound(open_keys.size(), max_depth, "levels of nesting");
      bound(++values, kMaxValues, "values");
    } else if (letter == ',') {
      bound(++values, kMaxValues, "values");
    } else if (letter == ':' && !open_keys.empty()) {
      bound(++keys, kMaxKeys, "keys");
      bound(++open_keys.back(), kMaxKeysInObject, "keys in one object");
    } else if ((letter == ']' || letter == '}') && !open_keys.empty()) {
      open_keys.pop_back();
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, int max_depth) {
  check_size(text, max_depth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message opens with its own error code, and ends by quoting input of any length.
    const std::string_view message = error.what();
    const std::size_t start = message.find("] ") + 2;
    throw std::invalid_argument(std::string(message.substr(start, message.find("; last read") - start).substr(0, 300)));
  }
}

std::optional<Json> try_parse_json(std::string_view text, int max_depth) {
  try {
    return parse_json(text, max_depth);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

Json read_json_file(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return Json::object();
  try {
    return Json::parse(std::string_view(read_file(path)));
  } catch (const Json::exception& error) {
    throw std::runtime_error(path.string() + " is not valid JSON: " + error.what());
  }
}

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace windlass
