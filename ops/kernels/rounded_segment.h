// Keys, values, queries and weights as pairs of 16-bit integers, for attention between products that round to 8 bits.
//
// Each span of tokens is rounded where its floats lay: keys as [token][channel] and then the span's two scales, and
// values as [token / 2][channel][2].
#pragma once

#include <algorithm>

#include "ops/kernels/integer_dot.h"
#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

inline constexpr int kSegmentSpan = 16 * kTileRows;
// 128 products of two such fit in 32 bits.
inline constexpr float kLargestWord = 4095;
static_assert(kSegmentSpan <= 128);

// Wider heads sum more products, so their queries get fewer steps.
inline float largest_query_word(int head_size) { return head_size <= 128 ? kLargestWord : kLargestWord / 4; }

// The result is only bits, in the type of the memory that it goes to.
inline Floats round_pair(Floats first, Floats second) {
  return as_floats((as_ints(first + Floats(kRounder)) & Ints(0xffff)) | as_ints(second + Floats(kRounder)) << 16);
}

inline Floats scale_for(Ints largest, float steps) {
  constexpr float kSmallest = 1e-30F;
  return as_floats(xsimd::max(largest, as_ints(Floats(kSmallest)))) * Floats(1 / steps);
}

inline float scale_of(const float* x, std::int64_t count) {
  Ints tops(0);
  for_slices(count, [&](Slice slice) { tops = xsimd::max(tops, magnitudes(slice.load(x))); });
  return fold(scale_for(tops, kLargestWord), [](float a, float b) { return a > b || a != a ? a : b; });
}

// kLargestWord * exp(x), for x of 0 or less, to within half a step.
inline Floats weight_steps(Floats x) {
  const Floats power = xsimd::max(x * Floats(1.44269504F), Floats(-20.0F));
  const Floats shifted = power + Floats(kRounder);
  const Floats rest = power - (shifted - Floats(kRounder));
  Floats fit(0.0550089F * kLargestWord);
  WINDLASS_UNROLL
  for (const float term : {0.242211F, 0.6932829F, 1.0F}) fit = fma(fit, rest, Floats(term * kLargestWord));
  return as_floats(as_ints(fit) + (as_ints(shifted) << 23));
}

struct SpanScales {
  float keys;
  float values;

  static std::int64_t place(std::int64_t tokens, int head_size) { return tokens * head_size / 2; }
};

inline void round_span(float* keys, float* values, int tokens, int head_size) {
  const SpanScales scales{scale_of(keys, tokens * head_size), scale_of(values, tokens * head_size)};
  for_slices(tokens * head_size, [&, factor = Floats(1 / scales.keys)](Slice slice) {
    std::int32_t rounded[kLanes];
    std::int16_t words[kLanes];
    as_ints(slice.load(keys) * factor + Floats(kRounder)).store_unaligned(rounded);
    for (int i = 0; i < kLanes; ++i) words[i] = static_cast<std::int16_t>(rounded[i]);
    std::memcpy(keys + slice.first / 2, words, slice.count * sizeof words[0]);
  });
  std::memcpy(keys + SpanScales::place(tokens, head_size), &scales, sizeof scales);
  for (std::int64_t token = 0; token < tokens; token += 2) {
    const float* first = values + token * head_size;
    for_slices(head_size, [&, factor = Floats(1 / scales.values)](Slice slice) {
      const Floats second = token + 1 < tokens ? slice.load(first + head_size) : Floats(0.0F);
      slice.store(values + token / 2 * head_size, round_pair(slice.load(first) * factor, second * factor));
    });
  }
}

inline void round_segment(float* keys, float* values, std::int64_t tokens, int head_size) {
  for (std::int64_t first = 0; first < tokens; first += kSegmentSpan) {
    const auto count = static_cast<int>(std::min<std::int64_t>(tokens - first, int{kSegmentSpan}));
    round_span(keys + first * head_size, values + first * head_size, count, head_size);
  }
}

// tile[row][vector] += the pair at x[row * stride] times the pairs of load(vector).
template <int kRows, int kVectors, class Load>
void accumulate_pairs(Tile<kRows, kVectors, Ints>& tile, const float* x, std::int64_t stride, Load load) {
  Ints::register_type loaded[kVectors];
  WINDLASS_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) loaded[vector] = as_ints(load(vector));
  tile.each([&](Ints& sum, int row, int vector) {
    sum = add_word_products(sum, broadcast_word(x + row * stride), loaded[vector]);
    pin(sum);
  });
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
