#include "model_runner/position_ids.h"

#include <algorithm>
#include <array>

namespace windlass {
namespace {

// Truncates after multiplying, so that frames less than a position apart still add up.
int time_of(const MediaGrid& grid, int frame) { return static_cast<int>(frame * grid.time_step); }

std::array<int, 3> cell_offsets(const MediaGrid& grid, int cell) {
  const int row = cell / grid.width;
  return {time_of(grid, row / grid.height), row % grid.height, cell % grid.width};
}

}  // namespace

void PositionIds::resize(int tokens) {
  tokens_ = tokens;
  ids_.resize(std::size_t{1} * axes_ * tokens);
}

SequencePositions::SequencePositions(int axes, std::span<const MediaSpan> media) {
  if (axes == 1) return;
  int shift = 0;
  for (const MediaSpan& span : media) {
    const MediaGrid& grid = span.grid;
    const int origin = span.offset + shift;
    const int end = span.offset + grid.tokens();
    const int resume = origin + std::max({time_of(grid, grid.frames - 1) + 1, grid.height, grid.width});
    grids_.push_back({.grid = grid, .begin = span.offset, .end = end, .origin = origin, .resume = resume});
    shift = resume - end;
  }
}

void SequencePositions::write(int first, int count, PositionIds& ids, int column) const {
  auto next = std::ranges::upper_bound(grids_, first, {}, &PlacedGrid::end);
  for (int token = first; token < first + count; ++token, ++column) {
    if (next != grids_.end() && token == next->end) ++next;
    int position = token;
    std::array<int, 3> offsets{};
    if (next != grids_.end() && token >= next->begin) {
      position = next->origin;
      offsets = cell_offsets(next->grid, token - next->begin);
    } else if (next != grids_.begin()) {
      position += std::prev(next)->resume - std::prev(next)->end;
    }
    for (int axis = 0; axis < ids.axes(); ++axis) ids.axis(axis)[column] = position + offsets[axis];
  }
}

}  // namespace windlass
