// Kernels over one row: conversions, arithmetic, activations, norms, rotation and reductions.
#pragma once

#include "ops/kernels/simd.h"

namespace windlass::cpu::WINDLASS_KERNELS {

template <class Function>
void map(const float* x, float* out, std::int64_t count, Function function) {
  for_slices(count, [&](Slice slice) { slice.store(out, function(slice.load(x))); });
}

inline void widen(const void* from, DType type, float* to, std::int64_t count) {
  if (type == DType::bf16) return for_slices(count, [&](Slice at) { at.store(to, at.load<DType::bf16>(from)); });
  if (type == DType::f16) return for_slices(count, [&](Slice at) { at.store(to, at.load<DType::f16>(from)); });
  if (from != to) convert(from, type, to, DType::f32, count);
}

// To nearest, ties to even.
inline Floats round_to_bf16(Floats x) {
  const Ints bits = as_ints(x);
  const Floats rounded = as_floats(bits + Ints(0x7fff) + ((bits >> 16) & Ints(1)));
  const Floats quiet_nan = as_floats(bits | Ints(0x400000));
  return as_floats(as_ints(xsimd::select(xsimd::isnan(x), quiet_nan, rounded)) & Ints(~0xffff));
}

inline void store_bf16(std::uint16_t* to, Floats values) {
  std::int32_t bits[kLanes];
  (as_ints(round_to_bf16(values)) >> 16).store_unaligned(bits);
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<std::uint16_t>(bits[i]);
}

inline void narrow(const float* from, void* to, DType type, std::int64_t count) {
  if (size_of(type) != sizeof(std::uint16_t)) {
    if (from != to) convert(from, DType::f32, to, type, count);
    return;
  }
  for_slices(count, [&](Slice slice) {
    std::uint16_t halves[kLanes];
    type == DType::f16 ? store_f16(halves, slice.load(from)) : store_bf16(halves, slice.load(from));
    std::memcpy(static_cast<std::uint16_t*>(to) + slice.first, halves, slice.count * sizeof(std::uint16_t));
  });
}

inline void round_to(DType type, float* x, std::int64_t count) {
  if (type == DType::bf16) return map(x, x, count, [](Floats values) { return round_to_bf16(values); });
  if (type != DType::f16) return;
  map(x, x, count, [](Floats values) {
    std::uint16_t halves[kLanes];
    store_f16(halves, values);
    return load_f16(halves);
  });
}

inline void add(const float* a, const float* b, float* out, std::int64_t count) {
  for_slices(count, [&](Slice slice) { slice.store(out, slice.load(a) + slice.load(b)); });
}

inline void multiply(const float* a, const float* b, float* out, std::int64_t count) {
  for_slices(count, [&](Slice slice) { slice.store(out, slice.load(a) * slice.load(b)); });
}

inline void scale(const float* x, float factor, float* out, std::int64_t count) {
  map(x, out, count, [&](Floats values) { return values * Floats(factor); });
}

// By comparisons, which NaN fails.
inline void clamp(const float* x, op::Clamp bounds, float shift, float* out, std::int64_t count) {
  const Floats low(bounds.low);
  const Floats high(bounds.high);
  map(x, out, count,
      [&](Floats v) { return xsimd::select(v < low, low, xsimd::select(v > high, high, v)) + Floats(shift); });
}

inline Floats times_sigmoid(Floats x, Floats of) { return x / (Floats(1.0F) + exp(-of)); }

// The normal distribution's tail past a is exp(a * a polynomial in a) / 2. This one is fitted to keep the result within
// 1.3e-7, and by a = 14 it has made the tail exactly 0.
inline Floats gelu(Floats x) {
  const Floats a = xsimd::min(xsimd::abs(x), Floats(14.0F));
  Floats fit(1.84193577e-5F);
  WINDLASS_UNROLL
  for (const float term : {-4.9283664e-4F, 5.46593452e-3F, -0.0368097313F, -0.318155825F, -0.797900915F})
    fit = fma(fit, a, Floats(term));
  const Floats tail = Floats(0.5F) * exp(fit * a);
  return x * xsimd::select(x < Floats(0.0F), tail, Floats(1.0F) - tail);
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
inline Floats gelu_tanh(Floats x) {
  return times_sigmoid(x, Floats(2 * 0.79788456F) * fma(Floats(0.044715F) * x, x * x, x));
}

inline void activate(Activation function, const float* x, float* out, std::int64_t count) {
  switch (function) {
    case Activation::none: return widen(x, DType::f32, out, count);
    case Activation::silu: return map(x, out, count, [](Floats v) { return times_sigmoid(v, v); });
    case Activation::gelu: return map(x, out, count, [](Floats v) { return gelu(v); });
    case Activation::gelu_tanh: return map(x, out, count, [](Floats v) { return gelu_tanh(v); });
    case Activation::quick_gelu: return map(x, out, count, [](Floats v) { return times_sigmoid(v, v * 1.702F); });
    case Activation::sigmoid: return map(x, out, count, [](Floats v) { return times_sigmoid(Floats(1.0F), v); });
    case Activation::tanh:
      return map(x, out, count, [](Floats v) { return times_sigmoid(Floats(2.0F), v + v) - Floats(1.0F); });
  }
}

template <class Function>
float mean_of(const float* x, std::int64_t count, Function function) {
  Floats sum(0.0F);
  for_slices(count, [&](Slice slice) { sum += slice.fill(function(slice.load(x)), 0); });
  return sum_of(sum) / static_cast<float>(count);
}

inline void normalise(const NormParameters& norm, const float* x, float* out, std::int64_t count) {
  const Floats centre(norm.kind == NormKind::layer ? mean_of(x, count, [](Floats v) { return v; }) : 0.0F);
  const float variance = mean_of(x, count, [&](Floats v) { return (v - centre) * (v - centre); });
  const Floats factor = Floats(1.0F) / xsimd::sqrt(Floats(variance + norm.epsilon));
  for_slices(count, [&](Slice slice) {
    const Floats scaled = (slice.load(x) - centre) * factor * slice.load(norm.gain);
    slice.store(out, norm.shift != nullptr ? scaled + slice.load(norm.shift) : scaled);
  });
}

inline void rotate_halves(const Rotation& rotation, float* low) {
  const std::int64_t pairs = rotation.rope.rotated_width / 2;
  const std::int64_t second = rotation.rope.table_width - pairs;  // where the high half's angles begin
  float* high = low + pairs;
  for_slices(pairs, [&](Slice slice) {
    const Floats a = slice.load(low);
    const Floats b = slice.load(high);
    slice.store(low, a * slice.load(rotation.cos) - b * slice.load(rotation.sin));
    slice.store(high, b * slice.load(rotation.cos + second) + a * slice.load(rotation.sin + second));
  });
}

inline void rotate_neighbours(const Rotation& rotation, float* x) {
  const int halve = rotation.rope.table_width == rotation.rope.rotated_width ? 0 : 1;
  for (std::int64_t i = 0; i < rotation.rope.rotated_width; i += 2) {
    const float a = x[i];
    const float b = x[i + 1];
    x[i] = a * rotation.cos[i >> halve] - b * rotation.sin[i >> halve];
    x[i + 1] = b * rotation.cos[(i + 1) >> halve] + a * rotation.sin[(i + 1) >> halve];
  }
}

inline void rotate(const Rotation& rotation, float* x) {
  for (std::int64_t head = 0; head < rotation.heads; ++head, x += rotation.head_size) {
    rotation.rope.pairing == Pairing::rotate_half ? rotate_halves(rotation, x) : rotate_neighbours(rotation, x);
  }
}

inline bool all_finite(const float* x, std::int64_t count) {
  Ints exponents(0);
  for_slices(count, [&](Slice at) { exponents = xsimd::max(exponents, as_ints(at.load(x)) & Ints(0x7f800000)); });
  return xsimd::all(exponents < Ints(0x7f800000));
}

inline float largest(const float* x, std::int64_t count) {
  Floats best(-kInfinity);
  for_slices(count, [&](Slice slice) { best = xsimd::max(best, slice.fill(slice.load(x), -kInfinity)); });
  return max_of(best);
}

inline Span exponentiate(const float* x, float shift, float factor, float* out, std::int64_t count) {
  Floats best(0.0F);
  Floats sum(0.0F);
  for_slices(count, [&](Slice slice) {
    const Floats weights = slice.fill(exp((slice.load(x) - Floats(shift)) * Floats(factor)), 0);
    slice.store(out, weights);
    best = xsimd::max(best, weights);
    sum += weights;
  });
  return {.largest = max_of(best), .sum = sum_of(sum)};
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
