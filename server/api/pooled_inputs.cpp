#include "server/api/pooled_inputs.h"

#include <algorithm>

#include "server/api/pair_prompt.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// A query is repeated for each document, so the body's size does not bound this.
constexpr std::size_t kMostTokensInACall = 1 << 23;

std::size_t read_max_length(const Call& call) {
  const int context = call.service.max_model_len();
  const Field field = call.body["truncate_prompt_tokens"];
  const int asked = field.integer(-1, context).value_or(-1);
  if (asked == 0) field.fail("must be -1 or at least 1");
  return asked < 0 ? context : asked;
}

}  // namespace

std::vector<std::string> read_texts(const Field& field) {
  if (!field.is_list()) return {field.text()};
  std::vector<std::string> texts;
  for (const Field& item : field.items(kMostPooledInputs))
    texts.push_back(item.json().is_object() ? item["text"].text() : item.text());
  if (texts.empty()) field.fail("is empty");
  return texts;
}

PooledInputs::PooledInputs(const Call& call)
    : call_(call),
      pooling_(pooling_of(call)),
      max_length_(read_max_length(call)),
      prompt_(read_prompt()),
      cache_salt_(call.body["cache_salt"].text_or("")),
      adds_special_tokens_(call.body["add_special_tokens"].flag_or(true)),
      first_pooled_(unpooled_tokens()) {}

std::string PooledInputs::read_prompt() const {
  const Field name = call_.body["prompt_name"];
  if (!name) return call_.body["instruction"].text_or(pooling_.default_prompt);
  if (const auto found = pooling_.prompts.find(name.text()); found != pooling_.prompts.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(pooling_.prompts.size());
  for (const auto& [known, text] : pooling_.prompts) names.push_back(known);
  name.fail(names.empty() ? "cannot be used: this model has no prompts" : "must be one of " + join(names, ", "));
}

// The prompt's, with the special tokens before it.
int PooledInputs::unpooled_tokens() const {
  if (pooling_.pools_prompt || prompt_.empty()) return 0;
  const std::vector<TokenId> tokens = encode(prompt_);
  return static_cast<int>(tokens.size()) - (!tokens.empty() && tokenizer().is_special(tokens.back()) ? 1 : 0);
}

const Tokenizer& PooledInputs::tokenizer() const {
  if (!call_.service.tokenizer.exists()) throw ApiError(400, "The model has no tokenizer, so it takes only token ids.");
  return call_.service.tokenizer;
}

std::vector<TokenId> PooledInputs::encode(std::string_view text) const {
  if (adds_special_tokens_) return tokenizer().encode_input(text, std::nullopt, max_length_).tokens;
  return encode_beginning(tokenizer(), text, TextKind::raw, max_length_);
}

void PooledInputs::add_text(const std::string& text) {
  std::vector<TokenId> tokens = encode(prompt_ + text);
  const int last = std::max(static_cast<int>(tokens.size()) - 1, 0);
  add(std::move(tokens), {.first_pooled = std::min(first_pooled_, last)});
}

// A closing special token stays, as it does when text is cut.
void PooledInputs::add_tokens(std::vector<TokenId> tokens) {
  if (tokens.size() > max_length_) {
    if (call_.service.tokenizer.is_special(tokens.back())) tokens[max_length_ - 1] = tokens.back();
    tokens = {tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(max_length_)};
  }
  add(std::move(tokens));
}

void PooledInputs::add_pair(const std::string& query, const std::string& document) {
  if (!pooling_.is_encoder) {
    if (auto tokens = pair_prompt(call_.service, tokenizer(), {prompt_, query, document}, max_length_)) {
      add(std::move(*tokens));
      return;
    }
  }
  EncodedInput pair = tokenizer().encode_input(prompt_ + query, document, max_length_);
  const auto second = std::ranges::find(pair.types, 1);
  const bool is_typed = pooling_.has_token_types && second != pair.types.end();
  add(std::move(pair.tokens), {.second_text = is_typed ? static_cast<int>(second - pair.types.begin()) : 0});
}

void PooledInputs::add(std::vector<TokenId> tokens, PoolingParams params) {
  call_.check_wanted();
  total_tokens_ += tokens.size();
  if (total_tokens_ > kMostTokensInACall) {
    throw ApiError(400, "The inputs have more than " + std::to_string(kMostTokensInACall) +
                            " tokens together. Send fewer at a time.");
  }
  requests_.push_back({.prompt = std::move(tokens), .cache_salt = cache_salt_, .pooling = params});
}

}  // namespace windlass
