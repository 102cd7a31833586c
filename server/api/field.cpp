#include "server/api/field.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace windlass {
namespace {

// 5.0 counts, as it does in JSON Schema.
bool is_whole_within(const Json& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= least && number <= most;
}

}  // namespace

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return "'" + std::string(text.substr(0, kLongest)) + (text.size() > kLongest ? "…'" : "'");
}

void Field::fail(const std::string& problem, std::string code) const {
  throw ApiError(400, (path_.empty() ? "The body" : quote(path_)) + " " + problem + ".", path_, std::move(code));
}

const Json& Field::json() const {
  if (!*this) fail("is required");
  return *value_;
}

const Json& Field::object() const {
  if (!json().is_object()) fail("must be an object");
  return *value_;
}

Field Field::operator[](const char* key) const {
  const Json* member = *this && object().contains(key) ? &value_->at(key) : nullptr;
  return Field(member, path_.empty() ? key : path_ + '.' + key);
}

std::vector<Field> Field::items(std::size_t most) const {
  if (!*this) return {};
  if (!is_list()) fail("must be an array");
  if (value_->size() > most) fail("may have at most " + std::to_string(most) + " items");
  std::vector<Field> items;
  for (const Json& item : *value_) items.emplace_back(&item, path_ + '[' + std::to_string(items.size()) + ']');
  return items;
}

const std::string& Field::text() const {
  if (!json().is_string()) fail("must be a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Field::one_of(std::initializer_list<std::string_view> words) const {
  if (std::ranges::count(words, text()) > 0) return text();
  std::string list;
  for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
  fail("must be one of " + list + ", not " + quote(text()));
}

std::string Field::text_or(std::string_view absent) const { return *this ? text() : std::string(absent); }

bool Field::flag_or(bool absent) const {
  if (*this && !value_->is_boolean()) fail("must be true or false");
  return *this ? value_->get<bool>() : absent;
}

std::optional<int> Field::integer(int least, int most) const {
  if (!*this) return std::nullopt;
  if (!is_whole_within(*value_, least, most)) {
    fail("must be an integer from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return value_->get<int>();
}

std::optional<float> Field::number(double least, double most) const {
  if (!*this) return std::nullopt;
  if (value_->is_number() && value_->get<double>() >= least && value_->get<double>() <= most)
    return value_->get<float>();
  std::ostringstream problem;
  problem << "must be a number from " << least << " to " << most;
  fail(problem.str());
}

std::vector<TokenId> Field::tokens(int vocabulary) const {
  if (!*this) return {};
  const auto is_token = [&](const Json& item) { return is_whole_within(item, 0, vocabulary - 1); };
  if (!is_list() || !std::all_of(value_->begin(), value_->end(), is_token)) {
    fail("must be an array of token ids, which run from 0 to " + std::to_string(vocabulary - 1));
  }
  return value_->get<std::vector<TokenId>>();
}

void Field::refuse(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    const Field member = (*this)[key];
    if (member && !member.value_->empty() && *member.value_ != false && *member.value_ != "") {
      member.fail("is not supported", "unsupported_parameter");
    }
  }
}

}  // namespace windlass
