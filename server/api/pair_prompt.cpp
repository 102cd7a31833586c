#include "server/api/pair_prompt.h"

#include "server/api/error.h"
#include "server/chat/chat_template.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// Qwen3-Reranker was trained on these very words.
constexpr std::string_view kOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
constexpr std::string_view kInstruction = "Given a web search query, retrieve relevant passages that answer the query";
constexpr std::string_view kClosing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

// For TextKind::guarded.
struct Prompt {
  std::string body;
  std::string closing;
};

bool has_document_role(const ChatTemplate* chat) {
  const std::string source = chat == nullptr ? "" : replace_all(chat->source(), "\"", "'");
  return contains(source, "'query'") && contains(source, "'document'");
}

std::string render(const ChatTemplate& chat, const Pair& pair) {
  Conversation conversation;
  if (!pair.instruction.empty()) conversation.messages.push_back({{"role", "system"}, {"content", pair.instruction}});
  conversation.messages.push_back({{"role", "query"}, {"content", pair.query}});
  conversation.messages.push_back({{"role", "document"}, {"content", pair.document}});
  try {
    return chat.render(std::move(conversation));
  } catch (const ffi::Error& error) {
    throw ApiError(400, std::string("The chat template refuses the pair: ") + error.what());
  }
}

// What closes the prompt is what two documents leave alike.
Prompt from_template(const ChatTemplate& chat, const Pair& pair) {
  const std::string one = render(chat, {pair.instruction, "", "1"});
  const std::string other = render(chat, {pair.instruction, "", "2"});
  Prompt prompt{render(chat, pair),
                {std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first.base(), one.end()}};
  if (!prompt.body.ends_with(prompt.closing)) prompt.closing.clear();
  prompt.body.resize(prompt.body.size() - prompt.closing.size());
  return prompt;
}

// Clients of vLLM write the prompt's opening into the query, and its closing into the document.
Prompt qwen_prompt(const Tokenizer& tokenizer, Pair pair) {
  std::string body(kOpening);
  if (pair.query.starts_with(kOpening) && pair.document.ends_with(kClosing)) {
    pair.document.remove_suffix(kClosing.size());
    body += tokenizer.guard(pair.query.substr(kOpening.size()));
  } else {
    body += "<Instruct>: " + tokenizer.guard(pair.instruction.empty() ? kInstruction : pair.instruction);
    body += "\n<Query>: " + tokenizer.guard(pair.query) + "\n<Document>: ";
  }
  return {body + tokenizer.guard(pair.document), std::string(kClosing)};
}

}  // namespace

std::optional<std::vector<TokenId>> pair_prompt(const Service& service, const Tokenizer& tokenizer, const Pair& pair,
                                                std::size_t max_length) {
  const ChatTemplate* chat = service.chat_template.get();
  if (!has_document_role(chat) && !tokenizer.find_special("<|im_start|>")) return {};
  const Prompt prompt = has_document_role(chat) ? from_template(*chat, pair) : qwen_prompt(tokenizer, pair);

  // Together, since a token may span the two.
  std::vector<TokenId> tokens =
      encode_beginning(tokenizer, prompt.body + prompt.closing, TextKind::guarded, max_length + 1);
  if (tokens.size() <= max_length) return tokens;
  const std::vector<TokenId> closing = encode_beginning(tokenizer, prompt.closing, TextKind::guarded, max_length);
  tokens.resize(max_length - closing.size());
  tokens.insert(tokens.end(), closing.begin(), closing.end());
  return tokens;
}

std::vector<TokenId> encode_beginning(const Tokenizer& tokenizer, std::string_view text, TextKind kind,
                                      std::size_t count) {
  // Tokens this far from a cut in the text are as they would be without it.
  constexpr std::size_t kMargin = 64;
  for (std::size_t bytes = 8 * (count + kMargin);; bytes *= 2) {
    while (bytes < text.size() && continues_character(text[bytes])) ++bytes;
    std::vector<TokenId> tokens =
        tokenizer.encode(text.substr(0, bytes), kind, SIZE_MAX).value_or(std::vector<TokenId>());
    if (bytes < text.size() && tokens.size() < count + kMargin) continue;
    tokens.resize(std::min(tokens.size(), count));
    tokens.shrink_to_fit();
    return tokens;
  }
}

}  // namespace windlass
