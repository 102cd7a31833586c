#include "gpu/steps/attention_tiles.h"

#include <gtest/gtest.h>

#include <random>

#include "gpu/cache_layout.h"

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
  EXPECT_LE(tiles.split_tiles, shape.room);
  for (const AttentionTile& tile : tiles.wide) EXPECT_LE(tile.end_row - tile.first_row, shape.wide_rows);
  for (int i = 0; i < std::ssize(tiles.narrow); ++i) {
    const AttentionTile& tile = tiles.narrow[i];
    EXPECT_LE(tile.end_row - tile.first_row, kNarrowRows);
    EXPECT_LT(tile.first_key, tile.end_key);
    EXPECT_EQ(tile.first_key % kPageTokens, 0);
    EXPECT_EQ(tile.splits > 1, i < tiles.split_tiles);
    EXPECT_EQ(tiles.narrow.at(tile.first_split + tile.splits - 1).first_split, tile.first_split);
  }
}

TEST(AttentionTiles, EachRowSeesEachOfItsKeysOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const TileShape shape{.group = std::array{1, 3, 7, 16, 48}[random() % 5],
                          .wide_rows = std::array{8, 64, 192}[random() % 3],
                          .room = 1 + static_cast<int>(random() % 130),
                          .split_keys = 128};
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
