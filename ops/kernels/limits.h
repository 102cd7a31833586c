// Loops that do nothing but read memory or multiply, to show what the machine can do.
#pragma once

#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// Keeps the compiler from dropping the work.
template <class AnyTile>
void consume(AnyTile& tile) {
  [[maybe_unused]] volatile float sink = 0;
  tile.each([&](Floats& sum, int, int) { sink = sum_of(sum); });
}

inline void read_memory(const std::byte* from, std::int64_t bytes) {
  constexpr int kStreams = 4;  // a core draws more from several than from one
  const std::int64_t part = bytes / kStreams;
  Tile<kStreams, 2> tile;
  for (std::int64_t at = 0; at < part; at += 2 * kVectorBytes) {
    tile.each([&](Floats& sum, int stream, int vector) {
      sum += load_as<DType::f32>(from + stream * part + at + vector * kVectorBytes);
    });
  }
  consume(tile);
}

inline double multiply_add(std::int64_t rounds) {
  Tile<kTileRows, 2> tile;
  tile.each([](Floats& sum, int row, int vector) { sum = Floats(static_cast<float>(2 * row + vector)); });
  const Floats factor(1 / static_cast<float>(rounds));
  for (std::int64_t round = 0; round < rounds; ++round) {
    tile.each([&](Floats& sum, int, int) { sum = fma(sum, factor, factor); });
  }
  consume(tile);
  return 2.0 * kTileRows * 2 * kLanes * static_cast<double>(rounds);
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
