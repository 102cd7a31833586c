// Gated DeltaNet's convolution, and its recurrence taken token by token, which no chunk size can change.
//
// A state's columns do not meet, so it is held as strips of them, [strip][key channel][column]. A strip stays in the
// first-level cache while the tokens pass.
#pragma once

#include "ops/kernels/rows.h"
#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

inline void convolve(const float* taps, int tap_count, float* rows, std::int64_t width) {
  for_slices(width, [&](Slice slice) {
    Floats sum(0.0F);
    for (int tap = 0; tap < tap_count; ++tap) {
      sum = fma(slice.load(taps + tap * width), slice.load(rows + tap * width), sum);
    }
    slice.store(rows, times_sigmoid(sum, sum));
  });
}

// One pass over the strip for each token: it updates S, reads S'q, and reads S'k for the token after.
template <int kVectors>
void advance_strip(const DeltaRule& rule, std::int64_t first_column, std::int64_t lanes) {
  const std::int64_t width = kVectors * lanes;
  const std::int64_t key_size = rule.key_size;
  const auto slice = [&](int vector) { return Slice{vector * lanes, lanes}; };
  const float* from = rule.source + first_column * key_size;
  float* const to = rule.destination + first_column * key_size;

  Tile<1, kVectors> recalled;
  for (std::int64_t i = 0; i < key_size; ++i) {
    recalled.accumulate(rule.k + i, 0, [&](int vector) { return slice(vector).load(from + i * width); });
  }
  for (std::int64_t token = 0; token < rule.tokens; ++token, from = to) {
    const float* q = rule.q + token * rule.stride;
    const float* k = rule.k + token * rule.stride;
    const float* next_k = token + 1 < rule.tokens ? k + rule.stride : k;
    float* v = rule.v + token * rule.stride + first_column;
    const Floats alpha(rule.gates[token].alpha);
    Tile<1, kVectors> errors = recalled;
    errors.each([&](Floats& error, int, int vector) {
      error = Floats(rule.gates[token].beta) * fma(-alpha, error, slice(vector).load(v));
    });
    recalled = {};
    Tile<1, kVectors> outputs;
    for (std::int64_t i = 0; i < key_size; ++i) {
      if (token == 0) prefetch<kVectors * kVectorBytes>(from + (key_size + i) * width);  // the next strip
      const Floats key(k[i]);
      const Floats query(q[i]);
      const Floats next_key(next_k[i]);
      outputs.each([&](Floats& output, int, int vector) {
        const Floats entry = fma(slice(vector).load(from + i * width), alpha, key * Floats(errors.sums[0][vector]));
        slice(vector).store(to + i * width, entry);
        output = fma(query, entry, output);
        recalled.sums[0][vector] = fma(next_key, entry, Floats(recalled.sums[0][vector]));
      });
    }
    outputs.each([&](Floats& output, int, int vector) { slice(vector).store(v, output); });
  }
}

inline void apply_delta_rule(const DeltaRule& rule) {
  constexpr int kVectors = kRegisters / 8;  // each takes three registers
  std::int64_t column = 0;
  for (; column + kVectors * kLanes <= rule.value_size; column += kVectors * kLanes) {
    advance_strip<kVectors>(rule, column, kLanes);
  }
  for (; column + kLanes <= rule.value_size; column += kLanes) advance_strip<1>(rule, column, kLanes);
  if (column < rule.value_size) advance_strip<1>(rule, column, rule.value_size - column);
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
