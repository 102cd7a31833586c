// SentencePiece's vocabularies, converted as transformers converts them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "server/support/json.h"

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
  bool is_unigram = true;           // or else byte pairs
  bool merges_by_score = false;     // or else by place
  std::vector<std::string> merges;  // "left right"; if empty, they follow from the pieces
  std::string character_map;        // the normalizer, compiled
};

// From a tokenizer.model. Throws, naming the file, if it is not one.
SentencePieces read_sentencepiece(const std::filesystem::path& file);
// As a tokenizer.json.
std::string sentencepiece_json(const SentencePieces& model);
// The `merges` of one, from lines of two pieces and a space.
Json merge_pairs(const std::vector<std::string>& merges);
// The `decoder` of one.
Json sentencepiece_decoder(bool opens_with_space);

}  // namespace windlass
