#include "scheduler/page_keys.h"

#include <openssl/sha.h>

#include <algorithm>
#include <string>

namespace windlass {
namespace {

Digest digest_of(std::string_view message) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data());
  return digest;
}

template <class Range>
void append(std::string& message, const Range& values) {
  message.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0]));
}

int end_of(const MediaSpan& span) { return span.offset + span.grid.tokens(); }

}  // namespace

// The first byte tells a salt from a page, so that no salt can stand in for another chain's prefix.
PageKeys::PageKeys(std::string_view salt, int page_size)
    : page_size_(page_size), chain_{digest_of("S" + std::string(salt))} {}

Digest PageKeys::key(int page, std::span<const TokenId> tokens, std::span<const MediaSpan> media) {
  std::string message;
  for (int next = static_cast<int>(chain_.size()) - 1; next <= page; ++next) {
    const int begin = next * page_size_;
    message = "P";
    append(message, chain_.back());
    append(message, tokens.subspan(begin, page_size_));
    for (auto span = std::ranges::upper_bound(media, begin, {}, end_of);
         span != media.end() && span->offset < begin + page_size_; ++span) {
      append(message, span->media->digest);
      append(message, std::array{span->first_row, span->offset - begin});
    }
    chain_.push_back(digest_of(message));
  }
  return chain_[page + 1];
}

}  // namespace windlass
