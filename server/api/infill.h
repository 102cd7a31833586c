// Filling in the middle, for models whose tokenizers have the tokens for it.
#pragma once

#include <optional>

#include "server/chat/tokenizer.h"

namespace windlass {

struct InfillTokens {
  TokenId prefix = 0;  // each comes before the text that it names
  TokenId suffix = 0;
  TokenId middle = 0;
  std::vector<TokenId> stops{};  // which end a middle, as the model's own end tokens do
};

// Also makes the tokenizer guard them, since some do not count them as special.
std::optional<InfillTokens> find_infill_tokens(Tokenizer& tokenizer, int vocabulary);

}  // namespace windlass
