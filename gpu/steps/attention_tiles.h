// Cuts a step's attention into tiles of about equal work. kernels/attention.cl says what rows are.
#pragma once

#include <span>
#include <vector>

#include "gpu/kernels/arguments.h"
#include "graph/op.h"

namespace windlass::gpu {

using args::AttentionTile;

inline constexpr int kNarrowRows = args::kRowsInNarrowTile;
// Whose sums fit one warp's registers, in the kernels for tensor cores.
inline constexpr int kLargestHeadInAWarp = 128;
// A sequence with more rows than this in a step is bound by arithmetic rather than by reading its keys.
inline constexpr int kMostNarrowRows = 4 * kNarrowRows;
// One work-group merges a tile's splits, so more would cost more than they save.
inline constexpr int kMostSplits = 32;

// Of a narrow tile's keys.
enum class Splitting : std::uint8_t {
  even,      // by its share of the step's
  at_spans,  // into all of its spans (kernels/attention_spans.cl), or not at all
  none,
};

struct TileShape {
  int group = 1;       // query heads for each KV head
  int wide_rows = 1;   // in the tiles of prompts
  int room = 1;        // narrow tiles that the device runs at once
  int split_keys = 1;  // a split of fewer keys would be no faster
  // As in op::PagedAttention, or else 0.
  int window = 0;
  float growth_gain = 0;
  int growth_period = 0;
  Splitting splitting = Splitting::even;

  // The splits of a step that scratch has room for. Spans are short, and a long context has many.
  int most_splits() const { return splitting == Splitting::at_spans ? 32 * room : room; }

  auto operator<=>(const TileShape&) const = default;
};

// Each list has its longest tiles first.
struct PagedTiles {
  std::vector<AttentionTile> narrow;
  std::vector<AttentionTile> wide;
  int split_tiles = 0;  // these come first in `narrow`, and number at most most_splits()
};

// Without the list of pages, no key is settled. Without key ends, attention is causal.
PagedTiles tile_sequences(std::span<const SequenceRow> sequences, const TileShape& shape,
                          std::span<const std::int32_t> pages = {}, std::span<const std::int32_t> key_ends = {});
std::vector<AttentionTile> tile_segments(std::span<const SegmentRow> segments, int rows);

// The most tiles that tile_sequences() can make.
std::int64_t most_tiles(std::int64_t tokens, std::int64_t sequences, const TileShape& shape, bool has_key_ends = false);

}  // namespace windlass::gpu
