// Rounds a tiled operand of TYPE to FP8, for fp8_tile.cl. A work-group takes a row of up to STEPS * GROUP steps of 16
// columns, and divides it by the least power of two that brings it within FP8's range.
//
// The result is tiles of 128 rows by 128 columns, swizzled as the 16-bit ones are. Within a step, columns are in the
// order of the weights' (coded.cl).
#include "ptx.cl"

INLINE uint to_fp8_pair(float low, float high) {
  ushort pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

INLINE uint round_word(uint first_run, uint second_run, float multiplier) {
  const float2 a = unpack2(TYPE, first_run) * multiplier, b = unpack2(TYPE, second_run) * multiplier;
  return to_fp8_pair(a.x, b.x) | to_fp8_pair(a.y, b.y) << 16;
}

// As bits, which keeps a NaN.
INLINE uint largest_magnitude(uint4 words) {
  const uint4 four = max(words & 0x7fff, words >> 16 & 0x7fff);
  return max(max(four.x, four.y), max(four.z, four.w));
}

// Each row's factor undoes that division, and that of the weights' levels. It also ends a deferred norm.
KERNEL round_operand(REGION(operand), REGION(rounded), REGION(factors), int depth, DeferredNorm norm, REGION(squares)) {
  local uint of_warps[GROUP / 32];
  const int row = get_group_id(0), width = depth * TILE_COLUMNS, thread = get_local_id(0);
  uint4 runs[STEPS][2];
  UNROLL for (int i = 0; i < 2 * STEPS; i++) {
    const int column = min(16 * (i / 2 * GROUP + thread), width - 16) + i % 2 * 8;
    runs[i / 2][i % 2] = *(global const uint4*)(AT(const ushort, operand) + tiled_index(row, column, width));
  }
  float squares = 0;
  for (int part = thread; thread < 32 && part < norm.parts; part += 32) {
    squares += AT(const float, squares)[row * kMostSquares + part];
  }
  uint largest = 0;
  UNROLL for (int i = 0; i < 2 * STEPS; i++) largest = max(largest, largest_magnitude(runs[i / 2][i % 2]));
  UNROLL for (int mask = 16; mask > 0; mask /= 2) {
    largest = max(largest, shuffle_xor_bits(largest, mask));
    squares += shuffle_xor(squares, mask);
  }
  if (lane_index() == 0) of_warps[thread / 32] = largest;
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLL for (int i = 0; i < GROUP / 32; i++) largest = max(largest, of_warps[i]);

  // FP8 ends at 1.75 * 2^8.
  const float magnitude = unpack2(TYPE, largest).x;
  const int exponent = max((int)((as_uint(magnitude) + 0x1fffff) >> 23) - 8, 16);
  const float multiplier = as_float((254 - exponent) << 23);
  UNROLL for (int i = 0; i < STEPS; i++) {
    const int step = i * GROUP + thread;
    if (16 * step >= width) continue;
    const uint4 a = runs[i][0], b = runs[i][1];
    *(global uint4*)(AT(ushort, rounded) + tiled_index(row, 8 * step, width / 2)) =
        (uint4)(round_word(a.x, b.x, multiplier), round_word(a.y, b.y, multiplier), round_word(a.z, b.z, multiplier),
                round_word(a.w, b.w, multiplier));
  }
  if (thread > 0) return;
  const float normalising = norm.parts > 0 ? rsqrt(squares / norm.width + norm.epsilon) : 1.0f;
  AT(float, factors)[row] = isfinite(magnitude) ? as_float((exponent - 8) << 23) * normalising : NAN;
}
