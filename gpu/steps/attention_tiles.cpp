#include "gpu/steps/attention_tiles.h"

#include <algorithm>
#include <cmath>

#include "gpu/layout/cache_layout.h"

namespace windlass::gpu {
namespace {

// The first page that the token at `position` reads.
int first_page_seen(int position, int window) {
  return window > 0 ? std::max(0, position + 1 - window) / kPageTokens : 0;
}

// The pages that a step writes. A sequence may read those of another, whose prompt it shares.
class WrittenPages {
 public:
  WrittenPages(std::span<const SequenceRow> sequences, std::span<const std::int32_t> pages) : pages_(pages) {
    if (pages.empty()) return;
    for (const SequenceRow& sequence : sequences) {
      for (int page = sequence.past / kPageTokens; page * kPageTokens < sequence.past + sequence.tokens; ++page) {
        const std::size_t written = pages[sequence.first_page + page];
        if (written >= is_written_.size()) is_written_.resize(written + 1);
        is_written_[written] = true;
      }
    }
  }

  // The keys before the first such page that the sequence sees.
  int settled_keys(const SequenceRow& sequence, int window) const {
    int page = first_page_seen(sequence.past, window);
    while (!pages_.empty() && page < sequence.past / kPageTokens && !is_written(pages_[sequence.first_page + page]))
      ++page;
    return page * kPageTokens;
  }

 private:
  bool is_written(std::size_t page) const { return page < is_written_.size() && is_written_[page]; }

  std::span<const std::int32_t> pages_;
  std::vector<bool> is_written_;
};

// Tokens of one sequence that can share a tile: they have one scale, and are all causal or all end their keys alike.
struct TokenRun {
  int first = 0;
  int end = 0;
  int to_position = 0;  // from a token's index
  int key_end = 0;      // 0 if causal
  float scale = 1;
};

TokenRun run_from(int first, const SequenceRow& sequence, const TileShape& shape,
                  std::span<const std::int32_t> key_ends) {
  TokenRun run{first, sequence.first_token + sequence.tokens, sequence.past - sequence.first_token};
  if (shape.growth_period > 0) {
    const int position = first + run.to_position;
    const int periods = position / shape.growth_period;
    run.scale = 1 + shape.growth_gain * std::log1p(static_cast<float>(periods));
    run.end = first + std::min(run.end - first, shape.growth_period - position % shape.growth_period);
  }
  if (key_ends.empty()) return run;
  const auto is_causal = [&](int token) { return key_ends[token] == token + run.to_position + 1; };
  if (!is_causal(first)) run.key_end = key_ends[first];
  int end = first + 1;
  while (end < run.end && (run.key_end == 0 ? is_causal(end) : key_ends[end] == run.key_end)) ++end;
  run.end = end;
  return run;
}

// Tiles are counted from the end, so that the ragged one is that with the fewest keys. `tile` has what they share.
void cut_rows(const TokenRun& run, const TileShape& shape, int rows, AttentionTile tile,
              std::vector<AttentionTile>& tiles) {
  constexpr int kNoFloor = -(1 << 30);
  tile.reach = run.key_end > 0 ? run.key_end - run.first : run.to_position + 1;
  tile.floor = shape.window > 0 ? run.to_position + 1 - shape.window : kNoFloor;
  tile.scale = run.scale;
  for (tile.end_row = run.end * shape.group; tile.end_row > run.first * shape.group; tile.end_row -= rows) {
    tile.first_row = std::max(run.first * shape.group, tile.end_row - rows);
    tile.first_key = first_page_seen(tile.first_row / shape.group + run.to_position, shape.window) * kPageTokens;
    tile.end_key = run.key_end > 0 ? run.key_end : (tile.end_row - 1) / shape.group + tile.reach;
    tiles.push_back(tile);
  }
}

int keys_of(const AttentionTile& tile) { return tile.end_key - tile.first_key; }

void put_longest_first(std::vector<AttentionTile>& tiles) { std::ranges::stable_sort(tiles, std::greater{}, keys_of); }

void split_keys(AttentionTile tile, int splits, std::vector<AttentionTile>& tiles) {
  const int first = tile.first_key;
  const int end = tile.end_key;
  const int settled = tile.end_settled;
  const auto pages = static_cast<int>(ceil_div(end - first, kPageTokens));
  tile.first_split = static_cast<std::int32_t>(tiles.size());
  tile.splits = splits;
  for (int split = 0; split < splits; ++split) {
    tile.first_key = first + pages * split / splits * kPageTokens;
    tile.end_key = std::min(end, first + pages * (split + 1) / splits * kPageTokens);
    tile.end_settled = std::clamp(settled, tile.first_key, tile.end_key);
    tiles.push_back(tile);
  }
}

// Each tile gets its share of the device, by length.
void split_evenly(std::span<const AttentionTile> whole, const TileShape& shape, PagedTiles& tiles) {
  std::int64_t keys = 0;
  for (const AttentionTile& tile : whole) keys += keys_of(tile);
  for (const AttentionTile& tile : whole) {
    const std::int64_t share = std::int64_t{keys_of(tile)} * shape.room / keys;
    const std::int64_t useful = std::min<std::int64_t>(ceil_div(keys_of(tile), shape.split_keys), kMostSplits);
    const auto splits = static_cast<int>(std::clamp<std::int64_t>(share, 1, useful));
    split_keys(tile, splits, tiles.narrow);
    if (splits > 1) tiles.split_tiles += splits;
  }
}

// A tile is split if it has well over a work-group's share of the keys.
void split_at_spans(std::span<const AttentionTile> whole, const TileShape& shape, PagedTiles& tiles) {
  constexpr int kSpan = args::kKeysInSpan;
  std::int64_t keys = 0;
  for (const AttentionTile& tile : whole) keys += keys_of(tile);
  std::vector<AttentionTile> unsplit;
  for (const AttentionTile& tile : whole) {
    const int first_span = tile.first_key / kSpan;
    const int spans = static_cast<int>(ceil_div(tile.end_key, kSpan)) - first_span;
    const bool is_long = 2 * std::int64_t{keys_of(tile)} * shape.room > 3 * keys;
    if (!is_long || spans == 1 || tiles.split_tiles + spans > shape.most_splits()) {
      unsplit.push_back(tile);
      continue;
    }
    AttentionTile split = tile;
    split.first_split = tiles.split_tiles;
    split.splits = spans;
    for (int span = first_span; span < first_span + spans; ++span) {
      split.first_key = std::max(tile.first_key, span * kSpan);
      split.end_key = std::min(tile.end_key, (span + 1) * kSpan);
      tiles.narrow.push_back(split);
    }
    tiles.split_tiles += spans;
  }
  tiles.narrow.insert(tiles.narrow.end(), unsplit.begin(), unsplit.end());
}

}  // namespace

PagedTiles tile_sequences(std::span<const SequenceRow> sequences, const TileShape& shape,
                          std::span<const std::int32_t> pages, std::span<const std::int32_t> key_ends) {
  const WrittenPages written(sequences, pages);
  PagedTiles tiles;
  std::vector<AttentionTile> whole;
  for (const SequenceRow& sequence : sequences) {
    const bool narrow = sequence.tokens <= kMostNarrowTokens || sequence.tokens * shape.group <= kMostNarrowRows;
    const AttentionTile common{
        .first_page = sequence.first_page, .splits = 1, .end_settled = written.settled_keys(sequence, shape.window)};
    for (int token = sequence.first_token; token < sequence.first_token + sequence.tokens;) {
      const TokenRun run = run_from(token, sequence, shape, key_ends);
      cut_rows(run, shape, narrow ? kNarrowRows : shape.wide_rows, common, narrow ? whole : tiles.wide);
      token = run.end;
    }
  }
  put_longest_first(whole);
  put_longest_first(tiles.wide);
  switch (shape.splitting) {
    case Splitting::even: split_evenly(whole, shape, tiles); break;
    case Splitting::at_spans: split_at_spans(whole, shape, tiles); break;
    case Splitting::none: tiles.narrow = std::move(whole); break;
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

std::int64_t most_tiles(std::int64_t tokens, std::int64_t sequences, const TileShape& shape, bool has_key_ends) {
  const std::int64_t narrow = ceil_div(std::max(kMostNarrowTokens * shape.group, kMostNarrowRows), kNarrowRows);
  // Each run of a sequence's tokens after its first may add one.
  const std::int64_t runs = has_key_ends              ? tokens
                            : shape.growth_period > 0 ? tokens / shape.growth_period + sequences
                                                      : 0;
  return runs + tokens * shape.group / shape.wide_rows + sequences * narrow + shape.most_splits();
}

}  // namespace windlass::gpu
