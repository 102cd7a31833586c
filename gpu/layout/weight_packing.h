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

bool has_head_norm(const op::Linear& linear);

// Experts are packed one after another, each as a Linear of its own.
class RowOrder {
 public:
  // Rows as they come.
  explicit RowOrder(std::int64_t rows) : widths_{rows} {}
  // Empty if the epilogue cannot run this Linear.
  static std::optional<RowOrder> of(const op::Linear& linear, int experts = 1);

  int span() const { return span_; }
  int period() const { return period_; }
  // The section after the last gives the end.
  std::int64_t first_pair(std::size_t section) const;
  // One expert's, with padding: a whole number of tiles.
  std::int64_t rows() const;
  std::int64_t tile_rows() const { return experts_ * rows() / kTileRows; }
  // The weight's row at this position, or -1 for padding.
  std::int64_t source_row(std::int64_t position) const;

  bool operator==(const RowOrder&) const = default;

 private:
  RowOrder() = default;
  std::int64_t pairs_in(std::int64_t width) const;

  std::vector<std::int64_t> widths_;
  int span_ = 16;
  int period_ = 16;
  int experts_ = 1;
  bool gated_ = false;
};

// The size of one row of a weight's tiles, and the function that writes it.
std::size_t tile_row_bytes(const Weight& weight);
void pack_tile_row(const Weight& weight, const RowOrder& order, std::int64_t tile_row, std::byte* to);

// A value for each of the weight's rows, in their packed order and divided by `scale`.
std::vector<float> pack_vector(const std::vector<float>& values, const RowOrder& order, float scale);

}  // namespace windlass::gpu
