// A value in a request, with the path that names it in errors. Null counts as absent.
// Every reader throws a 400 that names the field if the value has another type or is out of range.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/sampling.h"
#include "server/api/error.h"
#include "server/support/json.h"

namespace windlass {

class Field {
 public:
  explicit Field(const Json* value, std::string path = {}) : value_(value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  bool is_text() const { return *this && value_->is_string(); }
  bool is_list() const { return *this && value_->is_array(); }
  const std::string& path() const { return path_; }
  // This field if it is present, else the other.
  Field or_else(const Field& other) const { return *this || !other ? *this : other; }

  // An absent field has absent members and no items.
  Field operator[](const char* key) const;
  std::vector<Field> items(std::size_t most = SIZE_MAX) const;

  // These require the field.
  const Json& json() const;
  const Json& object() const;
  const std::string& text() const;
  const std::string& one_of(std::initializer_list<std::string_view> words) const;

  std::string text_or(std::string_view absent) const;
  bool flag_or(bool absent) const;
  std::optional<int> integer(int least, int most = INT32_MAX) const;
  std::optional<float> number(double least, double most) const;
  std::vector<TokenId> tokens(int vocabulary) const;

  // `problem` continues a sentence that begins with the field's name.
  [[noreturn]] void fail(const std::string& problem, std::string code = {}) const;
  // Fails if any of these members asks for something: is neither absent, false nor empty.
  void refuse(std::initializer_list<const char*> keys) const;

 private:
  const Json* value_;
  std::string path_;
};

// In quotes, and cut short if long.
std::string quote(std::string_view text);

}  // namespace windlass
