#include "server/chat/vocabulary_files.h"

#include "server/chat/gguf_vocabulary.h"
#include "server/chat/sentencepiece.h"
#include "server/support/text.h"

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

std::string read_tokenizer_json(const std::filesystem::path& folder, const std::string& file) {
  if (file == "vocab.json") return byte_pairs_json(folder);
  if (file == "vocab.txt") return word_pieces_json(folder / file);
  if (file == "tokenizer.model") return sentencepiece_json(read_sentencepiece(folder / file));
  return as_unix_text(read_file(folder / file));
}

}  // namespace

std::optional<std::string> vocabulary_file(const std::filesystem::path& folder) {
  for (const char* file : kVocabularyFiles) {
    if (exists(folder / file)) return file;
  }
  return std::nullopt;
}

bool has_vocabulary(const ModelLocation& model) { return model.gguf || vocabulary_file(model.path); }

TokenizerFiles read_tokenizer_files(const ModelLocation& location) {
  if (location.gguf) return read_gguf_vocabulary(*location.gguf);
  const std::filesystem::path& model = location.path;
  const std::string file = vocabulary_file(model).value_or(kVocabularyFiles[0]);
  TokenizerFiles files{.name = model / file,
                       .vocabulary = read_tokenizer_json(model, file),
                       .is_whole = file == kVocabularyFiles[0],
                       .settings = read_json_file(model / "special_tokens_map.json"),
                       .listed_tokens = read_json_file(model / "added_tokens.json"),
                       .model_config = read_json_file(model / "config.json")};
  Json settings = read_json_file(model / "tokenizer_config.json");
  for (auto& [name, value] : settings.get_ref<Json::object_t&>()) {
    if (!value.is_null() || !files.settings.contains(name)) files.settings[name] = std::move(value);
  }
  return files;
}

}  // namespace windlass
