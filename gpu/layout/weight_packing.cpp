#include "gpu/layout/weight_packing.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "gpu/layout/coded_packing.h"

namespace windlass::gpu {
namespace {

constexpr std::int64_t kGroupPairs = 16;
constexpr std::int64_t kRun = 8;  // elements that stay together in a tile

// As in kernels/shares.cl.
std::int64_t stored_row(std::int64_t position) { return (position & ~15) | (position & 1) << 3 | (position & 15) >> 1; }

// `from` is padded to whole tiles.
template <std::size_t kElementBytes>
void scatter_row(const std::byte* from, std::int64_t row, std::int64_t depth, std::byte* to) {
  constexpr std::size_t kRunBytes = kRun * kElementBytes;
  for (std::int64_t tile = 0; tile < depth; ++tile) {
    std::byte* tile_row = to + (tile * kTileRows + row) * kTileColumns * kElementBytes;
    for (std::int64_t run = 0; run < kTileColumns / kRun; ++run, from += kRunBytes) {
      std::memcpy(tile_row + (run ^ (row & 7)) * kRunBytes, from, kRunBytes);
    }
  }
}

// The work-items of one head sum its squares: a power of two of them, from a group of 16 pairs to two warps.
bool can_normalise_heads(const op::Linear& linear) {
  const std::int64_t head = linear.head_size;
  if (head < 32 || head > 2 * args::kWidestHeadInAWarp || !std::has_single_bit(static_cast<std::uint64_t>(head)))
    return false;
  return std::ranges::all_of(linear.sections, [&](const op::Section& section) { return section.width % head == 0; });
}

}  // namespace

bool has_head_norm(const op::Linear& linear) {
  return std::ranges::any_of(linear.sections, [](const op::Section& section) { return section.head_norm.has_value(); });
}

std::optional<RowOrder> RowOrder::of(const op::Linear& linear, int experts) {
  if (linear.sections.size() > args::kMaxSections || (has_head_norm(linear) && !can_normalise_heads(linear))) return {};
  RowOrder order;
  order.experts_ = experts;
  order.gated_ = linear.gated;
  for (const op::Section& section : linear.sections) order.widths_.push_back(section.width);
  if (!linear.rope) return order;

  // The epilogue takes four pairs at a time.
  const std::int64_t rotated = linear.rope->rotated_width;
  if (linear.rope->pairing == Pairing::interleaved) {
    if (rotated % 4 != 0 || linear.head_size % 4 != 0) return {};
  } else {
    if (rotated % 8 != 0 || linear.head_size % 8 != 0) return {};
    order.span_ = static_cast<int>(rotated / 2);
    order.period_ = static_cast<int>(linear.head_size / 2);
  }
  return order;
}

std::int64_t RowOrder::pairs_in(std::int64_t width) const {
  return round_up(gated_ ? width : ceil_div(width, 2 * period_) * period_, kGroupPairs);
}

std::int64_t RowOrder::first_pair(std::size_t section) const {
  std::int64_t pairs = 0;
  for (std::size_t i = 0; i < section; ++i) pairs += pairs_in(widths_[i]);
  return pairs;
}

std::int64_t RowOrder::rows() const { return round_up(2 * first_pair(widths_.size()), kTileRows); }

std::int64_t RowOrder::source_row(std::int64_t position) const {
  const std::int64_t expert = position / rows();
  position %= rows();
  const std::int64_t half = position / kGroupPairs % 2;
  std::int64_t pair = position / (2 * kGroupPairs) * kGroupPairs + position % kGroupPairs;
  if (gated_) return pair < widths_.front() ? (half * experts_ + expert) * widths_.front() + pair : -1;
  std::int64_t first_row = expert * widths_.front();
  for (const std::int64_t width : widths_) {
    if (pair < pairs_in(width)) {
      const std::int64_t place = pair % period_;
      const std::int64_t column = 2 * pair - place + (place < span_ ? half * span_ : span_ + half * (period_ - span_));
      return column < width ? first_row + column : -1;
    }
    pair -= pairs_in(width);
    first_row += width;
  }
  return -1;
}

std::size_t tile_row_bytes(const Weight& weight) {
  const Encoding& encoding = weight.encoding();
  if (!encoding.is_coded()) return tiled_bytes(kTileRows, weight.columns(), encoding.type);
  return ceil_div(weight.columns(), kTileColumns) * block_coding_of(weight).value().block_bytes();
}

void pack_tile_row(const Weight& weight, const RowOrder& order, std::int64_t tile_row, std::byte* to) {
  if (weight.encoding().is_coded()) {
    std::array<std::int64_t, kTileRows> sources{};
    for (std::int64_t i = 0; i < kTileRows; ++i) sources[stored_row(i)] = order.source_row(tile_row * kTileRows + i);
    pack_coded_blocks(weight, sources, to);
    return;
  }
  const DType type = weight.encoding().type;
  const std::int64_t depth = ceil_div(weight.columns(), kTileColumns);
  const std::size_t row_bytes = weight.columns() * size_of(type);
  const auto source_row = [&](std::int64_t position) { return order.source_row(tile_row * kTileRows + position); };
  std::vector<std::byte> rows(kGroupPairs * row_bytes);
  std::vector<std::byte> padded(depth * kTileColumns * size_of(type));

  for (std::int64_t position = 0; position < kTileRows;) {
    const std::int64_t first = source_row(position);
    std::int64_t count = 1;
    if (first >= 0) {
      while ((position + count) % kGroupPairs != 0 && source_row(position + count) == first + count) ++count;
      weight.read_rows(first, count, type, rows.data());
    } else {
      std::memset(rows.data(), 0, row_bytes);
    }
    for (std::int64_t i = 0; i < count; ++i, ++position) {
      std::memcpy(padded.data(), &rows[i * row_bytes], row_bytes);
      (size_of(type) == 2 ? scatter_row<2> : scatter_row<4>)(padded.data(), stored_row(position), depth, to);
    }
  }
}

std::vector<float> pack_vector(const std::vector<float>& values, const RowOrder& order, float scale) {
  std::vector<float> packed(order.tile_rows() * kTileRows);
  for (std::int64_t position = 0; position < std::ssize(packed); ++position) {
    const std::int64_t row = order.source_row(position);
    if (row >= 0) packed[position] = values[row] / scale;
  }
  return packed;
}

}  // namespace windlass::gpu
