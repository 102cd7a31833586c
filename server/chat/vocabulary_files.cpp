#include "server/chat/vocabulary_files.h"

#include "server/chat/sentencepiece.h"
#include "server/json.h"
#include "server/text.h"

namespace windlass {
namespace {

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  std::vector<std::string> lines = split(as_unix_text(read_file(file)), '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

// The vocabulary is spliced in as text: parsing it here would only be to write it out again.
std::string byte_pairs_json(const std::filesystem::path& folder) {
  std::vector<std::string> merges = read_lines(folder / "merges.txt");
  std::erase_if(merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  const std::string bytes = R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true})";
  return R"({"pre_tokenizer": )" + bytes + R"(, "decoder": )" + bytes + R"(, "model": {"type": "BPE", "merges": )" +
         dump(merges) + R"(, "vocab": )" + as_unix_text(read_file(folder / "vocab.json")) + "}}";
}

std::string word_pieces_json(const std::filesystem::path& file) {
  std::string vocabulary;
  for (int token = 0; const std::string& line : read_lines(file)) {
    vocabulary += (token == 0 ? "" : ",") + dump(line) + ':' + std::to_string(token);
    ++token;
  }
  return R"({"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",)"
         R"( "max_input_chars_per_word": 100, "vocab": {)" +
         vocabulary + "}}}";
}

}  // namespace

std::optional<std::string> vocabulary_file(const std::filesystem::path& folder) {
  for (const char* file : kVocabularyFiles) {
    if (exists(folder / file)) return file;
  }
  return std::nullopt;
}

std::string read_tokenizer_json(const std::filesystem::path& folder) {
  const std::string file = vocabulary_file(folder).value_or(kVocabularyFiles[0]);
  if (file == "vocab.json") return byte_pairs_json(folder);
  if (file == "vocab.txt") return word_pieces_json(folder / file);
  if (file == "tokenizer.model") return sentencepiece_json(read_sentencepiece(folder / file));
  return as_unix_text(read_file(folder / file));
}

}  // namespace windlass
