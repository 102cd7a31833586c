// SentencePiece's vocabularies, converted as transformers converts them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "server/json.h"

namespace windlass {

// Stands for a space.
inline constexpr const char* kSpaceMark = "\u2581";

struct SentencePieces {
  // By SentencePiece's own numbers.
  enum class Kind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

  struct Piece {
    std::string text;
    float score = 0;
    Kind kind = Kind::normal;
  };

  std::vector<Piece> pieces;
  bool is_unigram = true;     // or else byte pairs
  std::string character_map;  // the normalizer, compiled
};

// From a tokenizer.model. Throws, naming the file, if it is not one.
SentencePieces read_sentencepiece(const std::filesystem::path& file);
// As a tokenizer.json.
std::string sentencepiece_json(const SentencePieces& model);
// The `decoder` of one.
Json sentencepiece_decoder(bool opens_with_space);

}  // namespace windlass
