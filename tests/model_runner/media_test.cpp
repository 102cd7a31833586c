#include "model_runner/media.h"

#include <gtest/gtest.h>

namespace windlass {
namespace {

std::shared_ptr<const Media> media_of(TokenId placeholder, std::vector<MediaGrid> grids) {
  return std::make_shared<Media>(Media{.placeholder = placeholder, .grids = std::move(grids)});
}

TEST(LocateMedia, FindsEachGridInOrder) {
  const std::vector media{media_of(9, {{1, 1, 2}, {1, 1, 1}}), media_of(9, {{1, 1, 1}}), media_of(8, {{2, 1, 1}})};
  const std::vector<MediaSpan> spans = locate_media(std::vector<TokenId>{1, 9, 9, 2, 9, 9, 8, 8, 3}, media);
  std::vector<std::pair<int, int>> found;
  found.reserve(spans.size());
  for (const MediaSpan& span : spans) found.emplace_back(span.offset, span.first_row);
  EXPECT_EQ(found, (std::vector<std::pair<int, int>>{{1, 0}, {4, 2}, {5, 0}, {6, 0}}));
}

TEST(LocateMedia, RefusesTooFewOrTooManyPlaceholders) {
  const std::vector media{media_of(9, {{1, 1, 2}})};
  EXPECT_THROW(locate_media(std::vector<TokenId>{1, 9}, media), InvalidInput);
  EXPECT_THROW(locate_media(std::vector<TokenId>{9, 1, 9}, media), InvalidInput);
  EXPECT_THROW(locate_media(std::vector<TokenId>{9, 9, 1, 9}, media), InvalidInput);
}

}  // namespace
}  // namespace windlass
