#include "scheduler/page_keys.h"

#include <algorithm>
#include <utility>

#include "model_runner/sha256.h"

namespace windlass {

// The first byte tells a salt from a page, so that no salt can stand in for another chain's prefix.
PageKeys::PageKeys(std::string_view salt, int page_size)
    : page_size_(page_size), chain_{Sha256().add(std::array{'S'}).add(salt).finish()} {}

void PageKeys::use_long_rope() {
  if (std::exchange(has_long_rope_, true)) return;
  chain_ = {Sha256().add(std::array{'L'}).add(chain_.front()).finish()};
}

Digest PageKeys::key(int page, std::span<const TokenId> tokens, std::span<const MediaSpan> media) {
  for (int next = static_cast<int>(chain_.size()) - 1; next <= page; ++next) {
    const int begin = next * page_size_;
    Sha256 digest;
    digest.add(std::array{'P'}).add(chain_.back()).add(tokens.subspan(begin, page_size_));
    for (auto span = std::ranges::upper_bound(media, begin, {}, &MediaSpan::end);
         span != media.end() && span->offset < begin + page_size_; ++span) {
      digest.add(span->media->digest).add(std::array{span->first_row, span->offset - begin});
    }
    chain_.push_back(digest.finish());
  }
  return chain_[page + 1];
}

}  // namespace windlass
