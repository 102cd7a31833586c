#include "gpu/steps/attention_tiles.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "gpu/layout/cache_layout.h"

namespace windlass::gpu {
namespace {

std::vector<SequenceRow> random_step(std::mt19937& random) {
  std::vector<SequenceRow> sequences(1 + random() % 12);
  int tokens = 0;
  int pages = 0;
  for (SequenceRow& sequence : sequences) {
    const int count = random() % 2 == 0 ? 1 : 1 + static_cast<int>(random() % (random() % 2 == 0 ? 6 : 100));
    sequence = {tokens, count, static_cast<int>(random() % (random() % 4 == 0 ? 20000 : 300)), pages};
    tokens += count;
    pages += static_cast<int>(ceil_div(sequence.past + count, kPageTokens));
  }
  return sequences;
}

// For each row, how many keys the tiles give it, provided that they come in order from its own sequence.
std::vector<int> keys_seen(const PagedTiles& tiles, const std::vector<int>& first_pages, int group) {
  std::vector<int> seen(first_pages.size());
  for (const auto* list : {&tiles.narrow, &tiles.wide}) {
    for (const AttentionTile& tile : *list) {
      for (int row = tile.first_row; row < tile.end_row; ++row) {
        if (tile.first_page != first_pages.at(row) || tile.first_key != seen.at(row)) continue;
        seen[row] = std::max(seen[row], std::min(tile.end_key, row / group + tile.reach));
      }
    }
  }
  return seen;
}

void expect_within_bounds(const PagedTiles& tiles, const TileShape& shape) {
  EXPECT_LE(tiles.split_tiles, shape.most_splits());
  for (const AttentionTile& tile : tiles.wide) EXPECT_LE(tile.end_row - tile.first_row, shape.wide_rows);
  for (int i = 0; i < std::ssize(tiles.narrow); ++i) {
    const AttentionTile& tile = tiles.narrow[i];
    EXPECT_LE(tile.end_row - tile.first_row, kNarrowRows);
    EXPECT_LT(tile.first_key, tile.end_key);
    EXPECT_EQ(tile.first_key % kPageTokens, 0);
    EXPECT_EQ(tile.splits > 1, i < tiles.split_tiles);
    if (shape.splitting == Splitting::at_spans && tile.splits > 1) {
      EXPECT_EQ(tile.first_key / args::kKeysInSpan, (tile.end_key - 1) / args::kKeysInSpan);
      EXPECT_TRUE(i == tile.first_split || tile.first_key % args::kKeysInSpan == 0);
    }
    EXPECT_EQ(tiles.narrow.at(tile.first_split + tile.splits - 1).first_split, tile.first_split);
  }
}

TEST(AttentionTiles, EachRowSeesEachOfItsKeysOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 900; ++trial) {
    const TileShape shape{.group = std::array{1, 3, 7, 16, 48}[random() % 5],
                          .wide_rows = std::array{8, 64, 192}[random() % 3],
                          .room = 1 + static_cast<int>(random() % 130),
                          .split_keys = 128,
                          .splitting = static_cast<Splitting>(trial / 300)};
    const std::vector<SequenceRow> sequences = random_step(random);
    std::vector<int> first_pages;
    std::vector<int> expected;
    for (const SequenceRow& sequence : sequences) {
      for (int row = 0; row < sequence.tokens * shape.group; ++row) {
        first_pages.push_back(sequence.first_page);
        expected.push_back(sequence.past + row / shape.group + 1);
      }
    }
    const PagedTiles tiles = tile_sequences(sequences, shape);
    ASSERT_EQ(keys_seen(tiles, first_pages, shape.group), expected) << "trial " << trial;
    expect_within_bounds(tiles, shape);
    EXPECT_LE(std::ssize(tiles.narrow) + std::ssize(tiles.wide),
              most_tiles(std::ssize(first_pages) / shape.group, std::ssize(sequences), shape));
  }
}

// Some tokens of each sequence see to the end of their image.
std::vector<std::int32_t> random_key_ends(std::mt19937& random, const std::vector<SequenceRow>& sequences) {
  std::vector<std::int32_t> ends;
  for (const SequenceRow& sequence : sequences) {
    for (int i = 0, image_end = 0; i < sequence.tokens; ++i) {
      if (i >= image_end && random() % 8 == 0) image_end = std::min<int>(sequence.tokens, i + random() % 30);
      ends.push_back(sequence.past + std::max(i + 1, image_end));
    }
  }
  return ends;
}

// What a row's tiles give it between them.
struct Sight {
  int first = std::numeric_limits<int>::max();
  int end = 0;
  int keys = 0;
  float scale = 0;

  bool operator==(const Sight&) const = default;
};

void add_sights(const AttentionTile& tile, int group, std::vector<Sight>& sights) {
  for (int row = tile.first_row; row < tile.end_row; ++row) {
    const int first = std::max(tile.first_key, row / group + tile.floor);
    const int end = std::min(tile.end_key, row / group + tile.reach);
    Sight& sight = sights.at(row);
    if (first < end)
      sight = {std::min(sight.first, first), std::max(sight.end, end), sight.keys + end - first, tile.scale};
  }
}

TEST(AttentionTiles, FollowWindowsImagesAndScalesAndReadNoPageBehind) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const TileShape shape{.group = std::array{1, 2, 7}[random() % 3],
                          .wide_rows = 64,
                          .room = 60,
                          .split_keys = 64,
                          .window = std::array{1, 45, 1024}[random() % 3],
                          .growth_gain = 0.5F,
                          .growth_period = 50};
    const std::vector<SequenceRow> sequences = random_step(random);
    const std::vector<std::int32_t> ends = random_key_ends(random, sequences);
    std::vector<Sight> expected;
    for (const SequenceRow& sequence : sequences) {
      for (int row = 0; row < sequence.tokens * shape.group; ++row) {
        const int position = sequence.past + row / shape.group;
        const int first = std::max(0, position + 1 - shape.window);
        const int end = ends[sequence.first_token + row / shape.group];
        const int periods = position / 50;
        expected.push_back({first, end, end - first, 1 + 0.5F * std::log1p(static_cast<float>(periods))});
      }
    }
    const PagedTiles tiles = tile_sequences(sequences, shape, {}, ends);
    std::vector<Sight> sights(expected.size());
    for (const auto* list : {&tiles.narrow, &tiles.wide}) {
      for (const AttentionTile& tile : *list) {
        add_sights(tile, shape.group, sights);
        EXPECT_GE(tile.first_key / kPageTokens, expected[tile.first_row].first / kPageTokens);
      }
    }
    ASSERT_EQ(sights, expected) << "trial " << trial;
    expect_within_bounds(tiles, shape);
    EXPECT_LE(std::ssize(tiles.narrow) + std::ssize(tiles.wide),
              most_tiles(std::ssize(ends), std::ssize(sequences), shape, true));
  }
}

TEST(AttentionTiles, AWindowSettlesOnlyThePagesThatAreListed) {
  const std::vector<std::int32_t> pages{4, 9, 2};
  const PagedTiles tiles = tile_sequences(std::vector<SequenceRow>{{0, 1, 32'005, -1998}}, {.window = 32}, pages);
  ASSERT_EQ(tiles.narrow.size(), 1);
  EXPECT_EQ(tiles.narrow[0].first_key, 31'968);
  EXPECT_EQ(tiles.narrow[0].end_settled, 32'000);
}

TEST(AttentionTiles, OnlyTheLongContextOfABatchIsSplit) {
  std::vector<SequenceRow> sequences;
  sequences.reserve(64);
  for (int i = 0; i < 64; ++i) sequences.push_back({i, 1, i == 40 ? 16383 : 255, 1024 * i});
  const PagedTiles tiles = tile_sequences(sequences, {.group = 7, .wide_rows = 64, .room = 32, .split_keys = 128});
  EXPECT_EQ(tiles.split_tiles, 16);
  EXPECT_EQ(tiles.narrow.size(), 16 + 63);
  EXPECT_EQ(tiles.narrow.front().first_row, 40 * 7);
  EXPECT_EQ(tiles.narrow.front().end_key, 1024);
}

TEST(AttentionTiles, DraftsAreNarrowAndShareOutTheirKeys) {
  const PagedTiles tiles = tile_sequences(std::vector<SequenceRow>{{0, 5, 1024, 0}},
                                          {.group = 7, .wide_rows = 64, .room = 32, .split_keys = 128});
  EXPECT_TRUE(tiles.wide.empty());
  EXPECT_EQ(tiles.split_tiles, 5 * 6);
}

TEST(AttentionTiles, SegmentsKeepTheirOwnKeysAndEmptyOnesHaveNoTile) {
  const std::vector<AttentionTile> tiles = tile_segments(std::vector<SegmentRow>{{0, 4}, {4, 0}, {4, 100}}, 64);
  std::vector<std::array<int, 5>> found;
  found.reserve(tiles.size());
  for (const AttentionTile& tile : tiles)
    found.push_back({tile.first_row, tile.end_row, tile.first_page, tile.first_key, tile.end_key});
  EXPECT_EQ(found, (std::vector<std::array<int, 5>>{{4, 68, 1, 4, 104}, {68, 104, 1, 4, 104}, {0, 4, 0, 0, 4}}));
}

TEST(AttentionTiles, SettleOnlyPagesThatTheStepDoesNotWrite) {
  // The first sequence fills page 7. The second shares its prefix, that page included.
  const std::vector<SequenceRow> sequences{{0, 1, 47, 0}, {1, 1, 48, 3}, {2, 1, 40, 7}};
  const std::vector<std::int32_t> pages{5, 6, 7, 5, 6, 7, 8, 1, 2, 3};
  const PagedTiles tiles = tile_sequences(sequences, {.room = 1}, pages);
  ASSERT_EQ(tiles.narrow.size(), 3);
  for (const AttentionTile& tile : tiles.narrow) EXPECT_EQ(tile.end_settled, 32) << tile.first_row;

  const PagedTiles split = tile_sequences(std::span(sequences).subspan(1, 1), {.room = 4, .split_keys = 16}, pages);
  std::vector<int> settled;
  settled.reserve(split.narrow.size());
  for (const AttentionTile& tile : split.narrow) settled.push_back(tile.end_settled - tile.first_key);
  EXPECT_EQ(settled, (std::vector{16, 16, 16, 0}));
}

}  // namespace
}  // namespace windlass::gpu
