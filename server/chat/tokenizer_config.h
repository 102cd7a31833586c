// What transformers makes of a tokenizer's settings: the stages that its class puts in place of tokenizer.json's, and
// the tokens that they add.
#pragma once

#include <map>
#include <string>

#include "graph/sampling.h"
#include "server/chat/vocabulary_files.h"

namespace windlass {

struct TokenizerClass;

// As tokenizer.json lists it, with no id.
Json added_token(const std::string& text, bool is_special);

// Cuts a text at the matches of each pattern in turn, and spells the pieces' bytes.
Json split_then_bytes(const std::vector<std::string>& patterns, bool prepends_space = false);

inline constexpr const char* kQwenWords = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                          R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

class TokenizerConfig {
 public:
  using AddedIds = std::map<std::string, TokenId, std::less<>>;

  // `stages` is what wl_tokenizer_stages says of the files' vocabulary.
  TokenizerConfig(const TokenizerFiles& files, Json stages);

  // For wl_tokenizer_amend, first the one and then the other: the special tokens around a text are given by their ids.
  Json amendments() const;
  Json framing(const AddedIds& ids) const;

  // bos_token, eos_token and so on.
  std::map<std::string, std::string> named_tokens() const;
  bool truncates_left() const { return settings_.value("truncation_side", Json()) == "left"; }

 private:
  Json added_tokens(bool normalizer_prepends) const;

  Json stages_;
  Json settings_;
  Json listed_tokens_;  // added_tokens.json
  bool has_whole_file_;
  const TokenizerClass* class_ = nullptr;  // null if the vocabulary's own stages stand
};

}  // namespace windlass
