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
  // Bare vectors: GCC leaves an array of xsimd batches in memory.
  typename Batch::register_type sums[kRows][kVectors];

  Tile() {
    WINDLASS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Batch(0);
  }

  // visit(sum, row, vector) may change the sum.
  template <class Visit>
  void each(Visit visit) {
    WINDLASS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      Batch sum(sums[i / kVectors][i % kVectors]);
      visit(sum, i / kVectors, i % kVectors);
      sums[i / kVectors][i % kVectors] = sum;
    }
  }

  void store(float* to, std::int64_t stride) {
    each([&](Floats& sum, int row, int vector) { sum.store_unaligned(to + row * stride + vector * kLanes); });
  }

  // sums[row][vector] += x[row * stride] * load(vector)
  template <class Load>
  void accumulate(const float* x, std::int64_t stride, Load load) {
    if constexpr (kRows == 1) {  // nothing is reused, so no register need hold a vector for long
      const Floats factor(*x);
      return each([&](Floats& sum, int, int vector) { add_product(sum, factor, load(vector)); });
    }
    Floats::register_type loaded[kVectors];
    WINDLASS_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) loaded[vector] = load(vector);
    each([&](Floats& sum, int row, int vector) { add_product(sum, Floats(x[row * stride]), loaded[vector]); });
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
