#include "server/support/json.h"

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>
#include <charconv>
#include <cmath>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <utility>
#include <vector>

namespace windlass {
namespace {

// A value costs many times its text in memory, and an ordered object finds each new key by a linear search.
constexpr std::size_t kMaxValues = 1 << 22;
constexpr std::size_t kMaxKeys = 1 << 19;
constexpr std::size_t kMaxKeysInObject = 1 << 12;

void bound(std::size_t count, std::size_t most, const char* what) {
  if (count > most) throw std::invalid_argument("it has more than " + std::to_string(most) + " " + what);
}

// Makes a Json from the events of Boost's parser. nlohmann's own would take a fifth of the host's time for a picture.
class Builder {
 public:
  using Text = boost::json::string_view;
  using Error = boost::system::error_code;

  // NOLINTBEGIN(readability-identifier-naming): the parser asks for these names
  static constexpr std::size_t max_object_size = SIZE_MAX;
  static constexpr std::size_t max_array_size = SIZE_MAX;
  static constexpr std::size_t max_key_size = SIZE_MAX;
  static constexpr std::size_t max_string_size = SIZE_MAX;
  // NOLINTEND(readability-identifier-naming)

  explicit Builder(std::size_t max_depth) : max_depth_(max_depth) {}
  Json take() { return std::move(values_.back()); }

  bool on_array_begin(Error&) { return open(); }
  bool on_array_end(std::size_t size, Error&) {
    const auto first = values_.end() - static_cast<std::ptrdiff_t>(size);
    return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())), size);
  }

  bool on_object_begin(Error&) { return open(); }
  bool on_object_end(std::size_t size, Error&) {
    bound(size, kMaxKeysInObject, "keys in one object");
    Json::object_t members;
    members.reserve(size);  // growing would copy them
    for (auto key = values_.end() - static_cast<std::ptrdiff_t>(2 * size); key != values_.end(); key += 2)
      members[key->get_ref<const std::string&>()] = std::move(key[1]);
    return close(std::move(members), 2 * size);
  }

  bool on_key_part(Text part, std::size_t, Error&) { return append(part); }
  bool on_key(Text last, std::size_t, Error&) {
    bound(++key_count_, kMaxKeys, "keys");
    values_.emplace_back(whole(last));
    return true;
  }
  bool on_string_part(Text part, std::size_t, Error&) { return append(part); }
  bool on_string(Text last, std::size_t, Error&) { return add(whole(last)); }

  bool on_number_part(Text part, Error&) { return append(part); }
  bool on_int64(std::int64_t value, Text, Error& error) {
    text_.clear();
    return value < 0 ? add(value) : on_uint64(value, {}, error);
  }
  bool on_uint64(std::uint64_t value, Text, Error&) {
    text_.clear();
    return add(value);
  }
  // The parser's own value may be off in its last bit.
  bool on_double(double, Text last, Error& error) {
    const double value = std::strtod(whole(last).c_str(), nullptr);
    if (!std::isfinite(value)) error = boost::json::error::exponent_overflow;
    return std::isfinite(value) && add(value);
  }
  bool on_bool(bool value, Error&) { return add(value); }
  bool on_null(Error&) { return add(nullptr); }

  static bool on_document_begin(Error&) { return true; }
  static bool on_document_end(Error&) { return true; }
  static bool on_comment_part(Text, Error&) { return true; }
  static bool on_comment(Text, Error&) { return true; }

 private:
  bool add(Json value) {
    bound(++value_count_, kMaxValues, "values");
    values_.push_back(std::move(value));
    return true;
  }
  bool open() {
    bound(++depth_, max_depth_, "levels of nesting");
    return true;
  }
  bool close(Json container, std::size_t parts) {
    --depth_;
    values_.resize(values_.size() - parts);
    return add(std::move(container));
  }
  bool append(Text part) {
    text_.append(part.data(), part.size());
    return true;
  }
  std::string whole(Text last) {
    append(last);
    return std::exchange(text_, {});
  }

  std::size_t max_depth_;
  std::size_t depth_ = 0;
  std::size_t value_count_ = 0;
  std::size_t key_count_ = 0;
  std::string text_;
  std::vector<Json> values_;  // and keys, of the arrays and objects still open
};

std::string place_after(std::string_view text) {
  return "line " + std::to_string(std::ranges::count(text, '\n') + 1) + ", column " +
         std::to_string(text.size() - text.rfind('\n'));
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
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  boost::json::basic_parser<Builder> parser({.max_depth = SIZE_MAX}, max_depth);
  Builder::Error error;
  const std::size_t used = parser.write_some(false, text.data(), text.size(), error);
  if (!error && used < text.size()) error = boost::json::error::extra_data;
  if (!error) return parser.handler().take();
  if (const std::string whole = without_lone_surrogates(text); whole != text) return parse_json(whole, max_depth);
  throw std::invalid_argument("parse error at " + place_after(text.substr(0, used)) + ": " + error.message());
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
