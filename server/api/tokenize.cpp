// POST /tokenize and /detokenize, and GET /tokenizer_info, in vLLM's forms.
#include "server/api/openai_input.h"

namespace windlass {
namespace {

std::vector<TokenId> tokenize_prompt(const Call& call) {
  const Field prompt = call.body["prompt"];
  const Tokenizer& tokenizer = call.service.tokenizer;
  if (!tokenizer.exists()) prompt.fail("cannot be tokenized: the model has no tokenizer");
  const TextKind kind = call.body["add_special_tokens"].flag_or(true) ? TextKind::raw_with_bos : TextKind::raw;
  std::optional<std::vector<TokenId>> tokens = tokenizer.encode(prompt.text(), kind, kMaxTokensToCount);
  if (!tokens) prompt.fail("has more than " + std::to_string(kMaxTokensToCount) + " tokens");
  return std::move(*tokens);
}

}  // namespace

void tokenize(const Call& call) {
  const std::vector<TokenId> tokens = call.body["messages"] ? read_chat(call).tokenize() : tokenize_prompt(call);
  Json reply = {{"count", tokens.size()}, {"max_model_len", call.service.max_model_len()}, {"tokens", tokens}};
  if (call.body["return_token_strs"].flag_or(false)) {
    Json& texts = reply["token_strs"] = Json::array();
    for (const TokenId token : tokens) texts.push_back(call.service.tokenizer.bytes(token));
  }
  call.reply->send({200, dump(reply)});
}

void detokenize(const Call& call) {
  const Field field = call.body["tokens"];
  if (field.json().size() > kMaxTokensToCount)
    field.fail("has more than " + std::to_string(kMaxTokensToCount) + " tokens");
  const std::vector<TokenId> tokens = field.tokens(call.service.info().vocabulary);
  call.reply->send({200, dump({{"prompt", call.service.tokenizer.decode(tokens)}})});
}

std::string tokenizer_info(const Service& service) {
  Json info = {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"model_max_length", service.max_model_len()}};
  for (const auto& [name, text] : service.tokenizer.named_tokens()) info[name] = text;
  if (service.chat_template) info["chat_template"] = service.chat_template->source();
  return dump(info);
}

}  // namespace windlass
