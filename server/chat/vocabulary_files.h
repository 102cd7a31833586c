// The files that a tokenizer's vocabulary comes in.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>

namespace windlass {

// The first that is there is used. vocab.json needs merges.txt.
inline constexpr std::array kVocabularyFiles = {"tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt"};

std::optional<std::string> vocabulary_file(const std::filesystem::path& folder);
// The folder's tokenizer.json, or one made from its older files. Throws if it has none of them.
std::string read_tokenizer_json(const std::filesystem::path& folder);

}  // namespace windlass
