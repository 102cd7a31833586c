#include "gpu/steps/attention_tiles.h"

#include <algorithm>

#include "gpu/cache_layout.h"

namespace windlass::gpu {
namespace {

// The pages that a step writes. A sequence may read those of another, whose prompt it shares.
class WrittenPages {
 public:
  WrittenPages(std::span<const SequenceRow> sequences, std::span<const std::int32_t> pages) : pages_(pages) {
    if (pages.empty()) return;
    is_written_.resize(std::ranges::max(pages) + 1);
    for (const SequenceRow& sequence : sequences) {
      for (int page = sequence.past / kPageTokens; page * kPageTokens < sequence.past + sequence.tokens; ++page) {
        is_written_[pages[sequence.first_page + page]] = true;
      }
    }
  }

  // The keys before the sequence's first such page.
  int settled_keys(const SequenceRow& sequence) const {
    int page = 0;
    while (!pages_.empty() && page < sequence.past / kPageTokens && !is_written_[pages_[sequence.first_page + page]]) {
      ++page;
    }
    return page * kPageTokens;
  }

 private:
  std::span<const std::int32_t> pages_;
  std::vector<bool> is_written_;
};

// Tiles are counted from the end, so that the ragged one is that with the fewest keys.
void cut_rows(const SequenceRow& sequence, int settled_keys, int group, int rows, std::vector<AttentionTile>& tiles) {
  const int first_row = sequence.first_token * group;
  const int reach = sequence.past - sequence.first_token + 1;
  for (int end = first_row + sequence.tokens * group; end > first_row; end -= rows) {
    tiles.push_back({.first_row = std::max(first_row, end - rows),
                     .end_row = end,
                     .reach = reach,
                     .first_page = sequence.first_page,
                     .end_key = (end - 1) / group + reach,
                     .splits = 1,
                     .end_settled = settled_keys});
  }
}

void put_longest_first(std::vector<AttentionTile>& tiles) {
  std::ranges::stable_sort(tiles, std::greater{},
                           [](const AttentionTile& tile) { return tile.end_key - tile.first_key; });
}

void split_keys(AttentionTile tile, int splits, std::vector<AttentionTile>& tiles) {
  const int keys = tile.end_key;
  const int settled = tile.end_settled;
  const auto pages = static_cast<int>(ceil_div(keys, kPageTokens));
  tile.first_split = static_cast<std::int32_t>(tiles.size());
  tile.splits = splits;
  for (int split = 0; split < splits; ++split) {
    tile.first_key = pages * split / splits * kPageTokens;
    tile.end_key = std::min(keys, pages * (split + 1) / splits * kPageTokens);
    tile.end_settled = std::clamp(settled, tile.first_key, tile.end_key);
    tiles.push_back(tile);
  }
}

}  // namespace

PagedTiles tile_sequences(std::span<const SequenceRow> sequences, const TileShape& shape,
                          std::span<const std::int32_t> pages) {
  const WrittenPages written(sequences, pages);
  PagedTiles tiles;
  std::vector<AttentionTile> whole;
  for (const SequenceRow& sequence : sequences) {
    const bool narrow = sequence.tokens == 1 || sequence.tokens * shape.group <= kMostNarrowRows;
    cut_rows(sequence, written.settled_keys(sequence), shape.group, narrow ? kNarrowRows : shape.wide_rows,
             narrow ? whole : tiles.wide);
  }
  put_longest_first(whole);
  put_longest_first(tiles.wide);

  // Each tile gets its share of the device, by length.
  std::int64_t keys = 0;
  for (const AttentionTile& tile : whole) keys += tile.end_key;
  for (const AttentionTile& tile : whole) {
    const std::int64_t share = std::int64_t{tile.end_key} * shape.room / keys;
    const std::int64_t useful = std::min<std::int64_t>(ceil_div(tile.end_key, shape.split_keys), kMostSplits);
    const auto splits = static_cast<int>(std::clamp<std::int64_t>(share, 1, useful));
    split_keys(tile, splits, tiles.narrow);
    if (splits > 1) tiles.split_tiles += splits;
  }
  return tiles;
}

std::vector<AttentionTile> tile_segments(std::span<const SegmentRow> segments, int rows) {
  std::vector<AttentionTile> tiles;
  int pages = 0;
  for (const auto [first, count] : segments) {
    const int end = first + count;
    for (int row = first; row < end; row += rows) {
      tiles.push_back({.first_row = row,
                       .end_row = std::min(row + rows, end),
                       .first_page = pages,
                       .first_key = first,
                       .end_key = end,
                       .splits = 1});
    }
    pages += static_cast<int>(ceil_div(count, kPageTokens));
  }
  put_longest_first(tiles);
  return tiles;
}

std::int64_t most_tiles(std::int64_t tokens, std::int64_t sequences, const TileShape& shape) {
  const std::int64_t narrow = ceil_div(std::max(shape.group, kMostNarrowRows), kNarrowRows);
  return tokens * shape.group / shape.wide_rows + sequences * narrow + shape.room;
}

}  // namespace windlass::gpu
