// The bytes that a token adds to a text, by the rules of its tokenizer's decoder.
#pragma once

#include <string>

#include "server/support/json.h"

namespace windlass {

// One stage of a tokenizer.json, or null if it has none of this type. It may be inside a Sequence.
const Json* find_stage(const Json& stage, std::string_view type);

class TokenSpelling {
 public:
  // As in tokenizer.json.
  explicit TokenSpelling(const Json& decoder);

  std::string bytes(std::string token) const;
  // An added token is plain text, even where the vocabulary spells bytes as letters.
  std::string added_bytes(const std::string& token) const;
  // The decoder drops the space before a text's first word.
  bool opens_with_space() const { return opens_with_space_; }

 private:
  bool is_byte_level_;
  bool has_byte_tokens_;
  bool opens_with_space_;
  bool spaces_words_;           // a token begins a word, unless it has the prefix
  std::string joining_prefix_;  // WordPiece's ##
  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace windlass
