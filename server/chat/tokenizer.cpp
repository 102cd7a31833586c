#include "server/chat/tokenizer.h"

#include <algorithm>
#include <array>

#include "server/chat/token_spelling.h"
#include "server/chat/tokenizer_config.h"
#include "server/chat/vocabulary_files.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// U+FDD0 U+FDD1, two noncharacters. Being reserved itself, the pair survives even if a user types it.
constexpr std::string_view kMark = "\xEF\xB7\x90\xEF\xB7\x91";
constexpr std::size_t kAmpleBytesPerToken = 8;

std::size_t next_character(std::string_view text, std::size_t at) {
  while (at < text.size() && continues_character(text[at])) ++at;
  return std::min(at, text.size());
}

void keep_tokens(std::vector<TokenId>& tokens, std::size_t count, bool from_end) {
  if (from_end && tokens.size() > count)
    tokens.erase(tokens.begin(), tokens.end() - static_cast<std::ptrdiff_t>(count));
  tokens.resize(std::min(count, tokens.size()));
}

}  // namespace

Tokenizer::Tokenizer(const ModelLocation& model) {
  TokenizerFiles files;
  try {
    files = read_tokenizer_files(model);
    load(files);
  } catch (const ffi::Error& error) {
    throw std::runtime_error(files.name + ": " + error.what());
  } catch (const Json::exception& error) {
    throw std::runtime_error("the tokenizer's settings in " + model.path.string() + " are malformed: " + error.what());
  }
}

void Tokenizer::load(const TokenizerFiles& files) {
  handle_.reset(ffi::call(ffi::wl_tokenizer_new, ffi::in(files.vocabulary)));
  const TokenizerConfig config(files, stages());
  amend(config.amendments());
  read_vocabulary();
  amend(config.framing(added_));
  named_tokens_ = config.named_tokens();
  truncates_left_ = config.truncates_left();
  reserve(kMark);
  for (const auto& [text, token] : added_) {
    if (is_special(token)) reserve(text);
  }
  constexpr TokenId kText = INT32_MAX;
  const std::vector<TokenId> sample = with_special_tokens(std::array{kText}, nullptr).tokens;
  opening_.assign(sample.begin(), std::ranges::find(sample, kText));
}

Json Tokenizer::stages() const {
  std::string json;
  ffi::wl_tokenizer_stages(handle_.get(), ffi::out(json));
  return Json::parse(std::string_view(json));
}

void Tokenizer::amend(const Json& changes) {
  ffi::call(ffi::wl_tokenizer_amend, handle_.get(), ffi::in(dump(changes)));
}

void Tokenizer::lowercase() {
  Json normalizers = Json::array({{{"type", "Lowercase"}}});
  if (const Json own = stages().at("normalizer"); !own.is_null()) normalizers.push_back(own);
  amend({{"normalizer", {{"type", "Sequence"}, {"normalizers", std::move(normalizers)}}}});
}

void Tokenizer::read_vocabulary() {
  const Json found = stages();
  const TokenSpelling spelling(found.at("decoder"));
  opens_with_space_ = spelling.opens_with_space();
  bytes_.resize(ffi::wl_tokenizer_size(handle_.get()));
  for (TokenId token = 0; token < size(); ++token) {
    std::string text;
    ffi::wl_token_text(handle_.get(), token, ffi::out(text));
    if (!text.empty()) bytes_[token] = spelling.bytes(std::move(text));
  }
  for (const Json& entry : found.at("added_tokens")) {
    const auto token = entry.at(0).get<TokenId>();
    const auto& text = entry.at(1).at("content").get_ref<const std::string&>();
    added_[text] = token;
    bytes_.at(token) = entry.at(1).at("special").get<bool>() ? '\xFF' + text : spelling.added_bytes(text);
  }
}

std::optional<TokenId> Tokenizer::find_added(std::string_view text) const {
  const auto found = added_.find(text);
  return found == added_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<TokenId> Tokenizer::find_special(std::string_view text) const {
  const std::optional<TokenId> token = find_added(text);
  return token && is_special(*token) ? token : std::nullopt;
}

std::string_view Tokenizer::marked_bytes(TokenId token) const {
  return token >= 0 && token < size() ? std::string_view(bytes_[token]) : std::string_view();
}

bool Tokenizer::is_special(TokenId token) const {
  const std::string_view marked = marked_bytes(token);
  return marked.size() > 1 && marked.front() == '\xFF';
}

std::string Tokenizer::bytes(TokenId token) const {
  if (!exists()) return std::to_string(token) + ' ';
  return std::string(marked_bytes(token).substr(is_special(token) ? 1 : 0));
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
            ffi::out(tokens));
  return kind == TextKind::raw_with_bos ? with_special_tokens(tokens, nullptr).tokens : tokens;
}

EncodedInput Tokenizer::with_special_tokens(std::span<const TokenId> first, const std::vector<TokenId>* second) const {
  EncodedInput input;
  const ffi::Slice pair = second != nullptr ? ffi::in(*second) : ffi::Slice{};
  ffi::call(ffi::wl_post_process, handle_.get(), ffi::in(first), second != nullptr ? &pair : nullptr,
            ffi::out(input.tokens), ffi::out(input.types));
  return input;
}

// Of a long text, only the end that truncation keeps. The first `count` tokens from that end are those of the whole.
std::vector<TokenId> Tokenizer::encode_at_least(std::string_view text, std::size_t count) const {
  constexpr std::size_t kTokensChangedByCut = 128;  // WordPiece spells out up to 100 letters of a word
  const std::size_t wanted = std::min(count, text.size()) + kTokensChangedByCut;
  for (std::size_t size = wanted * kAmpleBytesPerToken; size < text.size(); size *= 2) {
    const std::size_t cut = next_character(text, truncates_left_ ? text.size() - size : size);
    std::vector<TokenId> tokens = encode_all(truncates_left_ ? text.substr(cut) : text.substr(0, cut), TextKind::raw);
    if (tokens.size() >= wanted) return tokens;
  }
  return encode_all(text, TextKind::raw);
}

std::vector<TokenId> Tokenizer::encode_start(std::string_view text, std::size_t count) const {
  std::vector<TokenId> tokens =
      encode_all(text.substr(0, next_character(text, count * kAmpleBytesPerToken)), TextKind::raw);
  keep_tokens(tokens, count, false);
  return tokens;
}

EncodedInput Tokenizer::encode_input(std::string_view text, std::optional<std::string_view> second,
                                     std::size_t max_length) const {
  std::array<std::vector<TokenId>, 2> parts;
  const std::vector<TokenId>* pair = second ? &parts[1] : nullptr;
  const std::size_t room = max_length - std::min(max_length, with_special_tokens({}, pair).tokens.size());
  // When both are cut, an odd token goes to the longer, so a pair is read far enough to tell which that is.
  constexpr std::size_t kLongestCompared = 1 << 14;
  const std::array texts{text, second.value_or("")};
  const std::size_t brief = texts[0].size() > texts[1].size() ? 1 : 0;
  parts[brief] = encode_at_least(texts[brief], std::max(room, kLongestCompared));
  parts[1 - brief] = encode_at_least(texts[1 - brief], std::max(room, parts[brief].size()));

  const std::size_t shorter = parts[0].size() > parts[1].size() ? 1 : 0;
  keep_tokens(parts[shorter], room / 2, truncates_left_);
  keep_tokens(parts[1 - shorter], room - parts[shorter].size(), truncates_left_);
  return with_special_tokens(parts[0], pair);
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
