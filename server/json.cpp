#include "server/json.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "server/text.h"

namespace windlass {
namespace {

// A value costs many times its text in memory, and an ordered object finds each new key by a linear search.
constexpr std::size_t kMaxValues = 1 << 22;
constexpr std::size_t kMaxKeys = 1 << 19;
constexpr std::size_t kMaxKeysInObject = 1 << 12;

std::size_t end_of_string(std::string_view text, std::size_t quote) {
  do {
    quote = text.find('"', quote + 1);
  } while (quote != std::string_view::npos && (quote - text.find_last_not_of('\\', quote - 1)) % 2 == 0);
  return std::min(quote, text.size());
}

// One that needs no unescaping and no check of its UTF-8. `after` begins at the closing quote.
bool is_plain_data_url(std::string_view string, std::string_view after) {
  constexpr std::size_t kShortest = 4096;
  return string.size() >= kShortest && string.starts_with("data:") && !after.empty() &&
         !trim_left(after.substr(1)).starts_with(':') && !contains(string, "\\") &&
         std::ranges::all_of(string, [](char letter) { return letter >= ' ' && letter <= '~'; });
}

// Checks the limits, and returns the plain data URLs among the values.
std::vector<std::string_view> survey(std::string_view text, int max_depth) {
  std::vector<std::string_view> urls;
  std::vector<std::size_t> open_keys;
  std::size_t values = 0;
  std::size_t keys = 0;
  const auto bound = [](std::size_t count, std::size_t most, const char* what) {
    if (count > most) throw std::invalid_argument("it has more than " + std::to_string(most) + " " + what);
  };
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      const std::size_t first = at + 1;
      at = end_of_string(text, at);
      const std::string_view string = text.substr(first, at - first);
      if (is_plain_data_url(string, text.substr(at))) urls.push_back(string);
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
  return urls;
}

void restore(Json& value, const std::string& marker, const std::vector<std::string_view>& urls) {
  if (value.is_structured()) {
    for (Json& member : value) restore(member, marker, urls);
  } else if (auto* string = value.get_ptr<std::string*>(); string != nullptr && string->starts_with(marker)) {
    *string = urls[std::stoul(string->substr(marker.size()))];
  }
}

// The library's lexer would take a fifth of the host's time for a picture, so pictures go around it. The result is
// discarded if the rest is malformed.
Json parse_around(std::string_view text, const std::vector<std::string_view>& urls) {
  const std::string marker = random_id("");
  std::string rest;
  const char* done = text.begin();
  for (std::size_t index = 0; index < urls.size(); done = urls[index++].end()) {
    rest.append(done, urls[index].begin()).append(marker).append(std::to_string(index));
  }
  Json json = Json::parse(std::string_view(rest.append(done, text.end())), nullptr, false);
  restore(json, marker, urls);
  return json;
}

// The UTF-16 unit that an escape at the start of `text` spells, or 0.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  const bool is_escape = text.size() >= 6 && text.starts_with("\\u");
  return is_escape && std::from_chars(&text[2], text.data() + 6, unit, 16).ptr == text.data() + 6 ? unit : 0;
}

// JavaScript's strings can be cut through an emoji, and its JSON then has half a surrogate pair.
std::string without_lone_surrogates(std::string_view text) {
  std::string whole(text);
  for (std::size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at + 2)) {
    const unsigned half = escaped_unit(text.substr(at)) & 0xFC00U;
    if (half == 0xD800U && (escaped_unit(text.substr(at + 6)) & 0xFC00U) == 0xDC00U) {
      at += 6;
    } else if (half == 0xD800U || half == 0xDC00U) {
      whole.replace(at + 2, 4, "fffd");
    }
  }
  return whole;
}

}  // namespace

Json parse_json(std::string_view text, int max_depth) {
  if (const std::vector<std::string_view> urls = survey(text, max_depth); !urls.empty()) {
    if (Json json = parse_around(text, urls); !json.is_discarded()) return json;
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    if (const std::string whole = without_lone_surrogates(text); whole != text) return parse_json(whole, max_depth);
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
