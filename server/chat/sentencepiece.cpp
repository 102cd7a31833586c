#include "server/chat/sentencepiece.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "server/chat/tokenizer_config.h"

namespace windlass {
namespace {

using PieceKind = SentencePieces::Kind;

// A field of a protocol buffer has a value or bytes.
struct Field {
  std::uint64_t number = 0;
  std::uint64_t value = 0;
  std::string_view bytes;
};

std::string_view take(std::string_view& message, std::uint64_t size) {
  if (size > message.size()) throw std::invalid_argument("it is cut short");
  const std::string_view taken = message.substr(0, size);
  message.remove_prefix(size);
  return taken;
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(take(message, 1).front());
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  throw std::invalid_argument("a number is too long");
}

std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  while (!message.empty()) {
    const std::uint64_t key = take_varint(message);
    Field& field = fields.emplace_back(Field{.number = key / 8});
    switch (key % 8) {
      case 0: field.value = take_varint(message); break;
      case 1: field.bytes = take(message, 8); break;
      case 2: field.bytes = take(message, take_varint(message)); break;
      case 5: field.bytes = take(message, 4); break;
      default: throw std::invalid_argument("it is not a protocol buffer");
    }
  }
  return fields;
}

SentencePieces::Piece read_piece(std::string_view message) {
  SentencePieces::Piece piece;
  for (const Field& field : fields_of(message)) {
    if (field.number == 1) piece.text = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof(float)) std::memcpy(&piece.score, field.bytes.data(), 4);
    if (field.number == 3) piece.kind = static_cast<PieceKind>(field.value);
  }
  return piece;
}

// The numbers are those of sentencepiece_model.proto.
SentencePieces read_model(std::string_view message) {
  SentencePieces model;
  for (const Field& field : fields_of(message)) {
    if (field.number == 1) model.pieces.push_back(read_piece(field.bytes));
    if (field.number != 2 && field.number != 3) continue;
    for (const Field& setting : fields_of(field.bytes)) {
      if (field.number == 2 && setting.number == 3) model.is_unigram = setting.value == 1;
      if (field.number == 3 && setting.number == 2) model.character_map = setting.bytes;
    }
  }
  if (model.pieces.empty()) throw std::invalid_argument("it has no pieces");
  if (std::string_view map = model.character_map; !map.empty()) {
    // The tokenizer reserves memory by this size before it reads what follows.
    std::uint32_t trie_bytes = 0;
    std::memcpy(&trie_bytes, take(map, sizeof trie_bytes).data(), sizeof trie_bytes);
    take(map, trie_bytes);
  }
  return model;
}

// SentencePiece joins any two pieces that spell a third, and the third ranks the merge.
Json merges_of(const SentencePieces& model) {
  if (!model.merges.empty()) return merge_pairs(model.merges);
  std::vector<SentencePieces::Piece> pieces = model.pieces;
  if (model.merges_by_score) {
    std::erase_if(pieces, [](const SentencePieces::Piece& piece) { return std::isnan(piece.score); });
    std::ranges::stable_sort(pieces, std::greater(), &SentencePieces::Piece::score);
  }
  std::unordered_set<std::string_view> known;
  for (const SentencePieces::Piece& piece : pieces) known.insert(piece.text);
  Json merges = Json::array();
  for (const SentencePieces::Piece& piece : pieces) {
    const std::string_view text = piece.text;
    for (std::size_t cut = 1; cut < text.size(); ++cut) {
      if (!known.contains(text.substr(0, cut)) || !known.contains(text.substr(cut))) continue;
      merges.push_back(Json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

std::string to_base64(std::string_view bytes) {
  std::vector<unsigned char> text((bytes.size() + 2) / 3 * 4 + 1);
  const std::vector<unsigned char> plain(bytes.begin(), bytes.end());
  return {text.begin(), text.begin() + EVP_EncodeBlock(text.data(), plain.data(), static_cast<int>(plain.size()))};
}

Json replace_stage(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

}  // namespace

SentencePieces read_sentencepiece(const std::filesystem::path& file) {
  try {
    return read_model(read_file(file));
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(file.string() + " is not a SentencePiece model: " + error.what());
  }
}

std::string sentencepiece_json(const SentencePieces& model) {
  Json scored = Json::array();
  Json::object_t ids;
  Json added = Json::array();
  Json vocabulary = {{"type", model.is_unigram ? "Unigram" : "BPE"}, {"fuse_unk", true}, {"byte_fallback", false}};
  for (const auto& [text, score, kind] : model.pieces) {
    const std::size_t id = scored.size();
    scored.push_back(Json::array({text, score}));
    ids.emplace_back(text, id);
    if (kind == PieceKind::byte) vocabulary["byte_fallback"] = true;
    if (kind == PieceKind::unknown) vocabulary.update({{"unk_id", id}, {"unk_token", text}});
    if (kind != PieceKind::unknown && kind != PieceKind::control && kind != PieceKind::user_defined) continue;
    added.push_back(added_token(text, kind != PieceKind::user_defined));
    added.back()["id"] = id;
  }
  vocabulary["vocab"] = model.is_unigram ? std::move(scored) : Json(std::move(ids));
  if (!model.is_unigram) vocabulary["merges"] = merges_of(model);

  Json normalizers = Json::array();
  if (!model.character_map.empty()) {
    normalizers.push_back({{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(model.character_map)}});
  }
  normalizers.push_back(replace_stage(" ", kSpaceMark));
  return dump({{"added_tokens", std::move(added)},
               {"normalizer", {{"type", "Sequence"}, {"normalizers", std::move(normalizers)}}},
               {"decoder", sentencepiece_decoder(false)},
               {"model", std::move(vocabulary)}});
}

Json merge_pairs(const std::vector<std::string>& merges) {
  Json pairs = Json::array();
  for (const std::string_view merge : merges) {
    const std::size_t space = std::min(merge.find(' ', 1), merge.size());
    pairs.push_back(Json::array({merge.substr(0, space), merge.substr(std::min(space + 1, merge.size()))}));
  }
  return pairs;
}

Json sentencepiece_decoder(bool opens_with_space) {
  Json stages = {replace_stage(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (opens_with_space) stages.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"type", "Sequence"}, {"decoders", std::move(stages)}};
}

}  // namespace windlass
