// A GGUF file's list of tokens.
#pragma once

#include "model_runner/gguf/container.h"

namespace windlass::gguf {

inline constexpr const char* kGemma3ImageToken = "<image_soft_token>";

struct Tokens {
  // SentencePiece's kinds, by its numbers.
  static constexpr int kNormal = 1;
  static constexpr int kUnknown = 2;
  static constexpr int kControl = 3;
  static constexpr int kUserDefined = 4;
  static constexpr int kUnused = 5;

  // Leaves out those that only pad the list to the embedding table's length.
  explicit Tokens(const Container& file);

  std::optional<int> find(std::string_view text) const;

  std::vector<std::string> texts;
  std::vector<int> kinds;
};

// A file names up to three. Others that end a turn are known by their text.
std::vector<std::int64_t> stop_tokens(const Container& file, const Tokens& tokens);

}  // namespace windlass::gguf
