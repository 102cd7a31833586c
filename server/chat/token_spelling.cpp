#include "server/chat/token_spelling.h"

#include <array>
#include <charconv>

#include "server/support/text.h"

namespace windlass {
namespace {

// GPT-2 lets a printable byte stand for itself, and gives the others the letters from U+0100 on.
constexpr std::array kByteOfLetter = [] {
  std::array<int, 0x144> bytes{};
  bytes.fill(-1);
  for (int byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes.at(is_printable ? byte : spare++) = byte;
  }
  return bytes;
}();

// A token with a letter outside that alphabet is plain text.
std::string from_byte_letters(std::string token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size(); ++at) {
    std::size_t letter = static_cast<unsigned char>(token[at]);
    if (letter >= 0xE0) return token;
    if (letter >= 0x80) letter = (letter & 0x1FU) << 6U | (static_cast<unsigned char>(token[++at]) & 0x3FU);
    if (letter >= kByteOfLetter.size() || kByteOfLetter[letter] < 0) return token;
    bytes += static_cast<char>(kByteOfLetter[letter]);
  }
  return bytes;
}

// Spelled <0xC3>.
std::optional<char> byte_of_token(std::string_view token) {
  unsigned char byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

}  // namespace

const Json* find_stage(const Json& stage, std::string_view type) {
  if (stage.is_object() && stage.value("type", "") == type) return &stage;
  if (!stage.is_structured()) return nullptr;
  for (const Json& inner : stage) {
    if (const Json* found = find_stage(inner, type)) return found;
  }
  return nullptr;
}

TokenSpelling::TokenSpelling(const Json& decoder)
    : is_byte_level_(find_stage(decoder, "ByteLevel") != nullptr),
      has_byte_tokens_(find_stage(decoder, "ByteFallback") != nullptr),
      opens_with_space_(decoder.is_null()),
      spaces_words_(decoder.is_null()) {
  if (const Json* word_piece = find_stage(decoder, "WordPiece")) {
    joining_prefix_ = word_piece->at("prefix").get<std::string>();
    opens_with_space_ = spaces_words_ = true;
  }
  if (const Json* metaspace = find_stage(decoder, "Metaspace")) {
    replacements_.emplace_back(metaspace->at("replacement").get<std::string>(), " ");
    opens_with_space_ = metaspace->at("prepend_scheme") != "never";
  }
  if (const Json* replace = find_stage(decoder, "Replace"); replace && replace->at("pattern").contains("String")) {
    replacements_.emplace_back(replace->at("pattern").at("String").get<std::string>(),
                               replace->at("content").get<std::string>());
  }
  if (const Json* suffixed = find_stage(decoder, "BPEDecoder")) {
    replacements_.emplace_back(suffixed->at("suffix").get<std::string>(), " ");
  }
  if (const Json* strip = find_stage(decoder, "Strip");
      strip && strip->at("content") == " " && strip->at("start") > 0) {
    opens_with_space_ = true;
  }
}

std::string TokenSpelling::bytes(std::string token) const {
  if (const std::optional<char> byte = has_byte_tokens_ ? byte_of_token(token) : std::nullopt) return {*byte};
  if (is_byte_level_) return from_byte_letters(std::move(token));
  for (const auto& [from, to] : replacements_) {
    if (!from.empty()) token = replace_all(token, from, to);
  }
  if (!spaces_words_) return token;
  const bool joins = !joining_prefix_.empty() && token.starts_with(joining_prefix_);
  return joins ? token.substr(joining_prefix_.size()) : ' ' + token;
}

std::string TokenSpelling::added_bytes(const std::string& token) const { return is_byte_level_ ? token : bytes(token); }

}  // namespace windlass
