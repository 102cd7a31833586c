// The files that a tokenizer's vocabulary comes in.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>

#include "model_runner/model_location.h"
#include "server/support/json.h"

namespace windlass {

// The first that is there is used. vocab.json needs merges.txt.
inline constexpr std::array kVocabularyFiles = {"tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt"};

std::optional<std::string> vocabulary_file(const std::filesystem::path& folder);
bool has_vocabulary(const ModelLocation& model);

// What transformers would find in a folder.
struct TokenizerFiles {
  std::string name;        // of the vocabulary's file, for messages
  std::string vocabulary;  // a tokenizer.json
  bool is_whole = false;   // or else it was made from other files, and adds no special tokens to a text
  Json settings = Json::object();
  Json listed_tokens = Json::object();  // added_tokens.json
  Json model_config = Json::object();
};

// Throws if there is no vocabulary.
TokenizerFiles read_tokenizer_files(const ModelLocation& location);

}  // namespace windlass
