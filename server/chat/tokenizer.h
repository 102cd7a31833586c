// A model's tokenizer. Thread-safe.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/sampling.h"
#include "model_runner/model_location.h"
#include "server/ffi/abi.h"
#include "server/support/json.h"

namespace windlass {

enum class TextKind : std::uint8_t {
  raw,           // special tokens' text is read as those tokens
  raw_with_bos,  // and the tokenizer adds those it opens a text with, unless they are there
  guarded,       // like raw, but for the parts that went through Tokenizer::guard
};

// What an encoder reads.
struct EncodedInput {
  std::vector<TokenId> tokens;
  std::vector<int> types;
};

struct TokenizerFiles;

class Tokenizer {
 public:
  // Stands in where a model has no tokenizer: it encodes nothing, and a token's text is its number.
  Tokenizer() = default;
  explicit Tokenizer(const ModelLocation& model);

  bool exists() const { return handle_ != nullptr; }
  int size() const { return static_cast<int>(bytes_.size()); }
  const ffi::Tokenizer* handle() const { return handle_.get(); }
  // bos_token, eos_token and so on.
  const std::map<std::string, std::string>& named_tokens() const { return named_tokens_; }
  std::optional<TokenId> find_special(std::string_view text) const;

  // Special or not, as long as the tokenizer finds it in a text before anything else.
  std::optional<TokenId> find_added(std::string_view text) const;
  // A text's first token may begin with a space that is no part of the text.
  bool opens_with_space() const { return opens_with_space_; }

  // Not always whole UTF-8 characters.
  std::string bytes(TokenId token) const;
  // A special token's follow a byte 0xFF.
  std::string_view marked_bytes(TokenId token) const;
  bool is_special(TokenId token) const;
  std::string decode(std::span<const TokenId> tokens) const;

  // Marks each special token's text, so that it is encoded as ordinary characters.
  std::string guard(std::string_view text) const;
  // Makes `guard` treat this text as it does a special token's.
  void reserve(std::string_view text);
  // From now on, texts are put in lower case before the tokenizer's own normalizer sees them. Not thread-safe.
  void lowercase();

  // Gives up early, with nothing, on a long text that is sure to have more than `limit` tokens.
  std::optional<std::vector<TokenId>> encode(std::string_view text, TextKind kind, std::size_t limit) const;
  // Up to `count` tokens, without reading all of a long text.
  std::vector<TokenId> encode_start(std::string_view text, std::size_t count) const;
  // One text or a pair, with the special tokens that the tokenizer adds. The longer text is cut first, until the whole
  // has `max_length` tokens, as by transformers' `truncation=True`.
  EncodedInput encode_input(std::string_view text, std::optional<std::string_view> second,
                            std::size_t max_length) const;

 private:
  void load(const TokenizerFiles& files);
  Json stages() const;
  void amend(const Json& changes);
  void read_vocabulary();
  std::vector<TokenId> encode_all(std::string_view text, TextKind kind) const;
  std::vector<TokenId> encode_at_least(std::string_view text, std::size_t count) const;
  EncodedInput with_special_tokens(std::span<const TokenId> first, const std::vector<TokenId>* second) const;
  bool surely_exceeds(std::string_view text, std::size_t limit) const;

  ffi::Owned<ffi::Tokenizer> handle_{nullptr, ffi::wl_tokenizer_free};
  std::map<std::string, std::string> named_tokens_;
  std::map<std::string, TokenId, std::less<>> added_;
  std::vector<std::string> bytes_;     // marked
  std::vector<std::string> reserved_;  // sorted, and none begins with another
  std::vector<TokenId> opening_;
  bool opens_with_space_ = false;
  bool truncates_left_ = false;
};

}  // namespace windlass
