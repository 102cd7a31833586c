// Register tiles: a few rows by a few vectors of outputs, each lane summing one output in order of depth.
#pragma once

#include <type_traits>

#include "ops/kernels/simd.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// With two vectors a row, this leaves registers for the operands.
inline constexpr int kTileRows = kRegisters == 16 ? 6 : 8;
inline constexpr int kIntegerTileRows = kRegisters == 16 ? 4 : 8;

template <int kRows, int kVectors, class Batch = Floats>
struct Tile {
  Batch sums[kRows][kVectors];

  template <class Visit>
  void each(Visit visit) {
    WINDLASS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      WINDLASS_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) visit(sums[row][vector], row, vector);
    }
  }

  void clear() {
    each([](Floats& sum, int, int) { sum = Floats(0.0F); });
  }

  void store(float* to, std::int64_t stride) {
    each([&](Floats& sum, int row, int vector) { sum.store_unaligned(to + row * stride + vector * kLanes); });
  }

  // sums[row][vector] += x[row * stride] * load(vector)
  template <class Load>
  void accumulate(const float* x, std::int64_t stride, Load load) {
    Floats loaded[kVectors];
    WINDLASS_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) loaded[vector] = load(vector);
    each([&](Floats& sum, int row, int vector) {
      sum = fma(Floats(x[row * stride]), loaded[vector], sum);
      pin(sum);
    });
  }
};

// Calls visit(std::integral_constant<int, rows>), for rows from 1 to kMost.
template <int kMost, class Visit>
void with_rows(std::int64_t rows, Visit visit) {
  if constexpr (kMost > 1) {
    if (rows < kMost) return with_rows<kMost - 1>(rows, visit);
  }
  visit(std::integral_constant<int, kMost>{});
}

// Cuts rows into the fewest tiles, as even as can be, since a short tile wastes loads. visit(first row, constant rows).
template <int kMost, class Visit>
void for_row_tiles(std::int64_t rows, Visit visit) {
  const std::int64_t tiles = ceil_div(rows, kMost);
  const std::int64_t fewest = rows / tiles;
  const std::int64_t taller = rows % tiles;
  for (std::int64_t tile = 0, first = 0; tile < tiles; ++tile) {
    const std::int64_t count = fewest + (tile < taller ? 1 : 0);
    with_rows<kMost>(count, [&](auto constant) { visit(first, constant); });
    first += count;
  }
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
