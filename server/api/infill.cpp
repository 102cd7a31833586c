#include "server/api/infill.h"

#include <array>

#include "server/support/text.h"

namespace windlass {
namespace {

struct Spelling {
  const char* prefix;
  const char* suffix;
  const char* middle;
  const char* stops;  // with spaces between; a tokenizer may lack any
};

constexpr std::array kSpellings = {
    // Granite and StarCoder
    Spelling{"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad> <file_sep> <|endoftext|> <|end_of_text|>"},
    // Qwen Coder and Granite 4
    Spelling{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>",
             "<|fim_pad|> <|file_sep|> <|repo_name|> <|endoftext|> <|end_of_text|>"},
};

}  // namespace

std::optional<InfillTokens> find_infill_tokens(Tokenizer& tokenizer, int vocabulary) {
  const auto find = [&](std::string_view text) -> std::optional<TokenId> {
    const std::optional<TokenId> token = tokenizer.find_added(text);
    if (!token || *token >= vocabulary) return std::nullopt;
    tokenizer.reserve(text);
    return token;
  };
  for (const Spelling& spelling : kSpellings) {
    const std::array found{find(spelling.prefix), find(spelling.suffix), find(spelling.middle)};
    if (!found[0] || !found[1] || !found[2]) continue;
    InfillTokens tokens{*found[0], *found[1], *found[2], {*found[0], *found[1], *found[2]}};
    for (const std::string& text : split(spelling.stops, ' ')) {
      if (const std::optional<TokenId> stop = find(text)) tokens.stops.push_back(*stop);
    }
    return tokens;
  }
  return std::nullopt;
}

}  // namespace windlass
