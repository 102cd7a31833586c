#include "model_runner/media.h"

#include <algorithm>

namespace windlass {

int Media::tokens() const {
  int total = 0;
  for (const MediaGrid& grid : grids) total += grid.tokens();
  return total;
}

const MediaSpan* split_by(std::span<const MediaSpan> spans, int tokens) {
  const auto span = std::ranges::upper_bound(spans, tokens, {}, &MediaSpan::end);
  return span != spans.end() && span->offset < tokens ? &*span : nullptr;
}

int past_media(std::span<const MediaSpan> spans, int tokens) {
  const MediaSpan* span = split_by(spans, tokens);
  return span == nullptr ? tokens : span->end();
}

std::vector<MediaSpan> locate_media(std::span<const TokenId> prompt,
                                    std::span<const std::shared_ptr<const Media>> media) {
  const auto is_placeholder = [&](TokenId token) {
    return std::ranges::any_of(media, [&](const auto& item) { return item->placeholder == token; });
  };
  std::vector<MediaSpan> spans;
  auto cursor = prompt.begin();
  for (const auto& item : media) {
    int first_row = 0;
    for (const MediaGrid& grid : item->grids) {
      cursor = std::find_if(cursor, prompt.end(), is_placeholder);
      const auto other = std::find_if(cursor, prompt.end(), [&](TokenId token) { return token != item->placeholder; });
      if (other - cursor < grid.tokens()) {
        throw InvalidInput("the prompt has fewer placeholder tokens than its images and videos need");
      }
      spans.push_back({item, grid, first_row, static_cast<int>(cursor - prompt.begin())});
      first_row += grid.tokens();
      cursor += grid.tokens();
    }
  }
  if (std::any_of(cursor, prompt.end(), is_placeholder)) {
    throw InvalidInput("the prompt has more placeholder tokens than its images and videos fill");
  }
  return spans;
}

}  // namespace windlass
