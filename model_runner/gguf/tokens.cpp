#include "model_runner/gguf/tokens.h"

#include <algorithm>

namespace windlass::gguf {

Tokens::Tokens(const Container& file) : texts(file.strings("tokenizer.ggml.tokens")) {
  for (const double kind : file.numbers("tokenizer.ggml.token_type"))
    kinds.push_back(kind >= kNormal && kind <= UINT8_MAX ? static_cast<int>(kind) : kNormal);
  kinds.resize(texts.size(), kNormal);
  while (!texts.empty() && texts.back() == "[PAD" + std::to_string(texts.size() - 1) + "]") texts.pop_back();
  kinds.resize(texts.size());

  // Gemma 3's lacks the token that holds an image's places. No embedding is read for it, so a spare one will do.
  if (architecture_of(file) == "gemma3" && !texts.empty() && texts.back().starts_with("<unused") &&
      !find(kGemma3ImageToken)) {
    texts.back() = kGemma3ImageToken;
    kinds.back() = kControl;
  }
}

std::optional<int> Tokens::find(std::string_view text) const {
  const auto found = std::ranges::find(texts, text);
  return found == texts.end() ? std::nullopt : std::optional<int>(found - texts.begin());
}

std::vector<std::int64_t> stop_tokens(const Container& file, const Tokens& tokens) {
  std::vector<std::int64_t> stops;
  for (const std::string name : {"eos", "eot", "eom"}) {
    const std::string key = "tokenizer.ggml." + name + "_token_id";
    if (file.metadata().has(key)) stops.push_back(file.metadata().get<std::int64_t>(key));
  }
  std::vector<std::string_view> endings{"<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",         "<|eom_id|>",
                                        "<|im_end|>",    "<|return|>",      "<|call|>",           "<eos>",
                                        "<end_of_turn>", "<turn|>",         "<end_of_utterance>", "<|tool_response>"};
  const std::string architecture = architecture_of(file);
  if (architecture == "phi3") endings.emplace_back("<|end|>");
  if (architecture.find("glm") != std::string::npos) endings.insert(endings.end(), {"<|user|>", "<|observation|>"});
  for (const std::string_view ending : endings) {
    if (const auto token = tokens.find(ending); token && tokens.kinds[*token] != Tokens::kNormal)
      stops.push_back(*token);
  }
  return stops;
}

}  // namespace windlass::gguf
