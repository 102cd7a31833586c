#include "server/chat/tokenizer.h"

#include <algorithm>
#include <array>

#include "server/json.h"
#include "server/text.h"

namespace windlass {
namespace {

// U+FDD0 U+FDD1, two noncharacters. Being reserved itself, the pair survives even if a user types it.
constexpr std::string_view kMark = "\xEF\xB7\x90\xEF\xB7\x91";

std::size_t next_character(std::string_view text, std::size_t at) {
  while (at < text.size() && continues_character(text[at])) ++at;
  return std::min(at, text.size());
}

void read_named_tokens(const Json& config, std::map<std::string, std::string>& named) {
  for (const auto& [name, value] : config.items()) {
    const Json& text = value.contains("content") ? value["content"] : value;
    if (name.ends_with("_token") && text.is_string()) named[name] = text.get<std::string>();
  }
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  try {
    handle_.reset(ffi::call(ffi::wl_tokenizer_new, ffi::in(read_file(file))));
  } catch (const ffi::Error& error) {
    throw std::runtime_error(file.string() + ": " + error.what());
  }
  read_named_tokens(read_json_file(folder / "special_tokens_map.json"), named_tokens_);
  read_named_tokens(read_json_file(folder / "tokenizer_config.json"), named_tokens_);
  reserve(kMark);
  for (TokenId token = 0; token < size(); ++token) {
    if (!is_special(token)) continue;
    specials_[bytes(token)] = token;
    reserve(bytes(token));
  }
  const std::vector<TokenId> sample = encode_all("a", TextKind::raw_with_bos);
  opening_.assign(sample.begin(), std::ranges::find_if(sample, [this](TokenId token) { return !is_special(token); }));
}

std::optional<TokenId> Tokenizer::find_special(std::string_view text) const {
  const auto found = specials_.find(text);
  return found == specials_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Tokenizer::stored_bytes(TokenId token) const {
  if (!exists()) return {};
  const ffi::Slice stored = ffi::wl_token_bytes(handle_.get(), token);
  return {static_cast<const char*>(stored.data), stored.size};
}

bool Tokenizer::is_special(TokenId token) const {
  const std::string_view stored = stored_bytes(token);
  return stored.size() > 1 && stored.front() == '\xFF';
}

std::string Tokenizer::bytes(TokenId token) const {
  if (!exists()) return std::to_string(token) + ' ';
  return std::string(stored_bytes(token).substr(is_special(token) ? 1 : 0));
}

std::string Tokenizer::decode(std::span<const TokenId> tokens) const {
  std::string text;
  if (exists()) {
    ffi::call(ffi::wl_decode, handle_.get(), ffi::in(tokens), ffi::out(text));
  } else {
    for (const TokenId token : tokens) text += bytes(token);
  }
  return text;
}

void Tokenizer::reserve(std::string_view text) {
  if (text.empty() || std::ranges::any_of(reserved_, [&](const auto& other) { return text.starts_with(other); }))
    return;
  std::erase_if(reserved_, [&](const std::string& other) { return other.starts_with(text); });
  reserved_.emplace(std::upper_bound(reserved_.begin(), reserved_.end(), text), text);
}

std::string Tokenizer::guard(std::string_view text) const {
  std::array<bool, 256> opens{};
  for (const std::string& reserved : reserved_) opens[static_cast<unsigned char>(reserved.front())] = true;
  std::string guarded;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!opens[static_cast<unsigned char>(text[at])]) continue;
    const auto after = std::upper_bound(reserved_.begin(), reserved_.end(), text.substr(at));
    if (after == reserved_.begin() || !text.substr(at).starts_with(*std::prev(after))) continue;
    const std::size_t cut = next_character(text, at + 1);
    guarded.append(text.substr(copied, cut - copied)).append(kMark);
    copied = cut;
  }
  return guarded.append(text.substr(copied));
}

std::vector<TokenId> Tokenizer::encode_all(std::string_view text, TextKind kind) const {
  std::vector<TokenId> tokens;
  ffi::call(ffi::wl_encode, handle_.get(), ffi::in(text), ffi::in(kind == TextKind::guarded ? kMark : ""),
            kind == TextKind::raw_with_bos, ffi::out(tokens));
  return tokens;
}

// Encoding takes a second and over 100 MB for each megabyte, so a long text is first counted in pieces.
bool Tokenizer::surely_exceeds(std::string_view text, std::size_t limit) const {
  constexpr std::size_t kPiece = 1 << 16;
  constexpr std::size_t kTokensAddedByCut = 32;
  constexpr std::size_t kUsualBytesPerToken = 4;
  if (text.size() <= std::max(kPiece, limit * kUsualBytesPerToken)) return false;
  for (std::size_t count = 0; !text.empty();) {
    const std::size_t cut = next_character(text, kPiece);
    count += encode_all(text.substr(0, cut), TextKind::guarded).size();
    limit += kTokensAddedByCut;
    if (count > limit) return true;
    text.remove_prefix(cut);
  }
  return false;
}

std::optional<std::vector<TokenId>> Tokenizer::encode(std::string_view text, TextKind kind, std::size_t limit) const {
  if (surely_exceeds(text, limit)) return std::nullopt;
  std::vector<TokenId> tokens = encode_all(text, kind);
  const auto opening = std::ssize(opening_);
  if (kind == TextKind::raw_with_bos && std::ssize(tokens) >= 2 * opening &&
      std::equal(opening_.begin(), opening_.end(), tokens.begin() + opening)) {
    tokens.erase(tokens.begin(), tokens.begin() + opening);
  }
  return tokens;
}

}  // namespace windlass
