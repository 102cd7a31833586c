// The order of a packed weight's rows, and the packing itself. kernels/arguments.h says why rows come in pairs.
#pragma once

#include <optional>
#include <vector>

#include "gpu/kernels/arguments.h"
#include "graph/op.h"

namespace windlass::gpu {

inline constexpr std::int64_t kTileRows = args::kTileHeight;
inline constexpr std::int64_t kTileColumns = args::kTileWidth;

// The size of a matrix as tiles: tiled_index in kernels/common.cl.
constexpr std::size_t tiled_bytes(std::int64_t rows, std::int64_t columns, DType type) {
  return round_up(rows, kTileRows) * round_up(columns, kTileColumns) * size_of(type);
}

class RowOrder {
 public:
  // Rows as they come.
  explicit RowOrder(std::int64_t rows) : widths_{rows} {}
  // Empty if the epilogue cannot run this Linear.
  static std::optional<RowOrder> of(const op::Linear& linear);

  int span() const { return span_; }
  // The section after the last gives the end.
  std::int64_t first_pair(std::size_t section) const;
  // With padding: a whole number of tiles.
  std::int64_t rows() const;
  // The weight's row at this position, or -1 for padding.
  std::int64_t source_row(std::int64_t position) const;

  bool operator==(const RowOrder&) const = default;

 private:
  RowOrder() = default;
  std::int64_t pairs_in(std::int64_t width) const;

  std::vector<std::int64_t> widths_;
  int span_ = 16;
  bool gated_ = false;
};

// The size of one row of a weight's tiles, and the function that writes it.
std::size_t tile_row_bytes(const Weight& weight);
void pack_tile_row(const Weight& weight, const RowOrder& order, std::int64_t tile_row, std::byte* to);

// A bias in the order of its rows, divided by `scale`.
std::vector<float> pack_bias(const Weight& bias, const RowOrder& order, float scale);

}  // namespace windlass::gpu
