#include "server/chat/gguf_vocabulary.h"

#include "model_runner/gguf/tokens.h"
#include "server/chat/sentencepiece.h"
#include "server/chat/tokenizer_config.h"
#include "server/support/text.h"

namespace windlass {
namespace {

const std::string kPrefix = "tokenizer.ggml.";

// A file has only a name for how its text is cut into words.
struct PreTokenizer {
  std::string_view names;  // with spaces around each
  std::vector<std::string> patterns;
  bool takes_whole_words = false;  // a word that is a token is not merged up to
  bool composes = false;           // NFC
  bool adds_bos = false;           // where the file does not say
};

std::vector<PreTokenizer> pre_tokenizers() {
  const std::string gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const std::string llama3 = replace_all(kQwenWords, R"(|\p{N}|)", R"(|\p{N}{1,3}|)");
  const std::string with_marks =
      replace_all(replace_all(kQwenWords, R"(?\p{L}+)", R"(?[\p{L}\p{M}]+)"), R"([^\s\p{L})", R"([^\s\p{L}\p{M})");
  // Words also end where their case changes.
  const auto cased = [](const std::string& ending, const std::string& digits) {
    const std::string upper = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return upper + "*" + lower + "+" + ending + "|" + upper + "+" + lower + "*" + ending + "|" + digits +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  };
  return {
      {.names = " gpt-2 phi-2 granite-docling ", .patterns = {gpt2}},
      {.names = " refact smollm starcoder ", .patterns = {R"(\p{N})", gpt2}},
      {.names = " llama3 llama-v3 llama-bpe ", .patterns = {llama3}, .takes_whole_words = true, .adds_bos = true},
      {.names = " dbrx smaug-bpe chatglm-bpe ", .patterns = {llama3}},
      {.names = " glm4 ", .patterns = {llama3}, .takes_whole_words = true},
      {.names = " qwen2 deepseek-r1-qwen ", .patterns = {kQwenWords}, .composes = true},
      {.names = " qwen35 ", .patterns = {with_marks}, .composes = true},
      {.names = " tekken pixtral ", .patterns = {cased("", R"(\p{N})")}, .takes_whole_words = true, .adds_bos = true},
      {.names = " gpt-4o ", .patterns = {cased("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", R"(\p{N}{1,3})")}}};
}

PreTokenizer find_pre_tokenizer(const Config& metadata) {
  const auto name = metadata.get<std::string>(kPrefix + "pre");
  std::string known;
  for (const PreTokenizer& candidate : pre_tokenizers()) {
    if (!contains(name, " ") && contains(candidate.names, ' ' + name + ' ')) return candidate;
    known += candidate.names.substr(0, candidate.names.size() - 1);
  }
  metadata.refuse(kPrefix + "pre",
                  "is not supported; --tokenizer can name the original model. Those known are" + known);
}

std::string byte_pairs_json(const gguf::Container& file, const gguf::Tokens& tokens, const PreTokenizer& pre) {
  Json::object_t ids;
  Json added = Json::array();
  for (std::size_t id = 0; id < tokens.texts.size(); ++id) {
    ids.emplace_back(tokens.texts[id], id);
    const int kind = tokens.kinds[id];
    if (kind != gguf::Tokens::kControl && kind != gguf::Tokens::kUserDefined) continue;
    added.push_back(added_token(tokens.texts[id], kind == gguf::Tokens::kControl));
    added.back()["id"] = id;
  }
  return dump({{"added_tokens", std::move(added)},
               {"normalizer", pre.composes ? Json{{"type", "NFC"}} : Json()},
               {"pre_tokenizer", split_then_bytes(pre.patterns)},
               {"decoder", {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}}},
               {"model",
                {{"type", "BPE"},
                 {"ignore_merges", pre.takes_whole_words},
                 {"vocab", std::move(ids)},
                 {"merges", merge_pairs(file.strings(kPrefix + "merges"))}}}});
}

// The converter marks Gemma 4's tokens for calls and thoughts as plain, so that llama.cpp prints them.
std::string pieces_json(const gguf::Container& file, const gguf::Tokens& tokens, bool is_gemma4) {
  SentencePieces model{.is_unigram = false, .merges_by_score = true, .merges = file.strings(kPrefix + "merges")};
  std::vector<double> scores = file.numbers(kPrefix + "scores");
  scores.resize(tokens.texts.size());
  for (std::size_t id = 0; id < scores.size(); ++id) {
    const std::string& text = tokens.texts[id];
    const bool is_marker = is_gemma4 && tokens.kinds[id] == gguf::Tokens::kUserDefined && contains(text, "|");
    const auto kind = static_cast<SentencePieces::Kind>(is_marker ? gguf::Tokens::kControl : tokens.kinds[id]);
    model.pieces.push_back({text, static_cast<float>(scores[id]), kind});
  }
  return sentencepiece_json(model);
}

// Phi-3's tokens for turns swallow the white space after them, which no key says.
Json phi3_markers(const gguf::Tokens& tokens) {
  Json markers = Json::object();
  for (std::size_t id = 0; id < tokens.texts.size(); ++id) {
    const std::string& text = tokens.texts[id];
    if (tokens.kinds[id] == gguf::Tokens::kControl && text.starts_with("<|") && text != "<|endoftext|>")
      markers[std::to_string(id)] = {{"content", text}, {"special", true}, {"rstrip", true}};
  }
  return markers;
}

Json named_tokens(const Config& metadata, const gguf::Tokens& tokens) {
  Json named = Json::object();
  for (const auto& [key, name] : std::map<std::string, std::string>{
           {"bos", "bos_token"}, {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}}) {
    const auto id = metadata.get<std::int64_t>(kPrefix + key + "_token_id", -1);
    // Naming an ordinary token would make it special. Some converters name one where there is none.
    if (id >= 0 && id < std::ssize(tokens.texts) && tokens.kinds[id] != gguf::Tokens::kNormal)
      named[name] = tokens.texts[id];
  }
  return named;
}

}  // namespace

TokenizerFiles read_gguf_vocabulary(const gguf::Container& file) {
  const Config& metadata = file.metadata();
  const gguf::Tokens tokens(file);
  if (tokens.texts.empty()) file.refuse("has no vocabulary; --tokenizer can name the original model");
  TokenizerFiles files{.name = file.name(), .settings = named_tokens(metadata, tokens)};
  const auto model = metadata.get<std::string>(kPrefix + "model");
  bool adds_bos = true;
  if (model == "gpt2") {
    const PreTokenizer pre = find_pre_tokenizer(metadata);
    files.vocabulary = byte_pairs_json(file, tokens, pre);
    adds_bos = pre.adds_bos;
  } else if (model == "llama" || model == "gemma4") {
    files.vocabulary = pieces_json(file, tokens, model == "gemma4");
    // As in llama.cpp, a space then also follows each special token.
    if (metadata.get(kPrefix + "add_space_prefix", model == "llama"))
      files.settings.update({{"tokenizer_class", "LlamaTokenizer"}, {"legacy", true}});
    if (architecture_of(file) == "phi3") files.settings["added_tokens_decoder"] = phi3_markers(tokens);
  } else {
    metadata.refuse(kPrefix + "model", "is not supported; --tokenizer can name the original model");
  }
  files.settings["add_bos_token"] = metadata.get(kPrefix + "add_bos_token", adds_bos);
  files.settings["add_eos_token"] = metadata.get(kPrefix + "add_eos_token", false);
  return files;
}

}  // namespace windlass
