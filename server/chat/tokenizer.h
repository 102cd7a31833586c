// A model's tokenizer. Thread-safe.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/sampling.h"
#include "server/ffi/abi.h"

namespace windlass {

enum class TextKind : std::uint8_t {
  raw,           // special tokens' text is read as those tokens
  raw_with_bos,  // and the tokenizer adds those it opens a text with, unless they are there
  guarded,       // like raw, but for the parts that went through Tokenizer::guard
};

class Tokenizer {
 public:
  // Stands in where a model has no tokenizer: it encodes nothing, and a token's text is its number.
  Tokenizer() = default;
  explicit Tokenizer(const std::filesystem::path& folder);

  bool exists() const { return handle_ != nullptr; }
  int size() const { return exists() ? static_cast<int>(ffi::wl_tokenizer_size(handle_.get())) : 0; }
  const ffi::Tokenizer* handle() const { return handle_.get(); }
  // bos_token, eos_token and so on.
  const std::map<std::string, std::string>& named_tokens() const { return named_tokens_; }
  std::optional<TokenId> find_special(std::string_view text) const;

  // Not always whole UTF-8 characters.
  std::string bytes(TokenId token) const;
  bool is_special(TokenId token) const;
  std::string decode(std::span<const TokenId> tokens) const;

  // Marks each special token's text, so that it is encoded as ordinary characters.
  std::string guard(std::string_view text) const;
  // Makes `guard` treat this text as it does a special token's.
  void reserve(std::string_view text);

  // Gives up early, with nothing, on a long text that is sure to have more than `limit` tokens.
  std::optional<std::vector<TokenId>> encode(std::string_view text, TextKind kind, std::size_t limit) const;

 private:
  std::string_view stored_bytes(TokenId token) const;
  std::vector<TokenId> encode_all(std::string_view text, TextKind kind) const;
  bool surely_exceeds(std::string_view text, std::size_t limit) const;

  ffi::Owned<ffi::Tokenizer> handle_{nullptr, ffi::wl_tokenizer_free};
  std::map<std::string, std::string> named_tokens_;
  std::map<std::string, TokenId, std::less<>> specials_;
  std::vector<std::string> reserved_;  // sorted, and none begins with another
  std::vector<TokenId> opening_;
};

}  // namespace windlass
