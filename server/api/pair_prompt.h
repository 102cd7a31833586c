// The prompt in which a decoder is asked whether a document answers a query.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/api/service.h"

namespace windlass {

struct Pair {
  std::string_view instruction;  // may be empty
  std::string_view query;
  std::string_view document;
};

// From the chat template if that has a `document` role, or else Qwen3-Reranker's if the tokenizer speaks ChatML.
// Nothing if neither. A long prompt loses what precedes its closing lines, since the answer follows them.
std::optional<std::vector<TokenId>> pair_prompt(const Service& service, const Tokenizer& tokenizer, const Pair& pair,
                                                std::size_t max_length);

// The first `count` tokens at most, at a cost that does not grow with the rest of the text.
std::vector<TokenId> encode_beginning(const Tokenizer& tokenizer, std::string_view text, TextKind kind,
                                      std::size_t count);

}  // namespace windlass
