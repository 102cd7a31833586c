// Turns a call's texts, token ids and pairs into requests that pool, each cut to fit.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/api/pooling.h"

namespace windlass {

// One text, or a list of them that is not empty. An item may also be an object with `text`, as Cohere's are.
std::vector<std::string> read_texts(const Field& field);

class PooledInputs {
 public:
  // Reads the fields that apply to every input: the length to cut at, and the prompt.
  explicit PooledInputs(const Call& call);

  void add_text(const std::string& text);
  void add_tokens(std::vector<TokenId> tokens);
  void add_pair(const std::string& query, const std::string& document);

  std::vector<Request> take() { return std::move(requests_); }

 private:
  std::string read_prompt() const;
  int unpooled_tokens() const;
  const Tokenizer& tokenizer() const;
  std::vector<TokenId> encode(std::string_view text) const;
  void add(std::vector<TokenId> tokens, PoolingParams params = {});

  const Call& call_;
  const Pooling& pooling_;
  std::size_t max_length_;
  std::string prompt_;  // goes before each text; to a decoder that scores, it is the instruction
  std::string cache_salt_;
  bool adds_special_tokens_;
  int first_pooled_;
  std::vector<Request> requests_;
  std::size_t total_tokens_ = 0;
};

}  // namespace windlass
