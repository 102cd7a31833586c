// The vector types of the instruction set being compiled, and what xsimd lacks for it.
#pragma once

#include <bit>
#include <cstring>
#include <limits>
#include <xsimd/xsimd.hpp>

#include "ops/kernels/kernels.h"

// Register tiles are arrays, and stay in registers only if every loop over them is unrolled.
#define WINDLASS_UNROLL _Pragma("GCC unroll 32")

namespace windlass::cpu::WINDLASS_KERNELS {

using Floats = xsimd::batch<float>;
using Ints = xsimd::batch<std::int32_t>;

inline constexpr int kLanes = Floats::size;
inline constexpr int kVectorBytes = kLanes * sizeof(float);
inline constexpr int kCacheLine = 64;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

inline Floats as_floats(Ints bits) { return std::bit_cast<Floats>(bits); }
inline Ints as_ints(Floats values) { return std::bit_cast<Ints>(values); }
// As integers, among which NaN is the largest.
inline Ints magnitudes(Floats values) { return as_ints(values) & Ints(0x7fffffff); }
inline Ints load_ints(const void* from) { return Ints::load_unaligned(static_cast<const std::int32_t*>(from)); }

// As a float, since some processors spend a vector unit on broadcasting an integer.
inline Ints broadcast_word(const void* from) {
  float word = 0;
  std::memcpy(&word, from, sizeof word);
  return as_ints(Floats(word));
}

// Into the second-level cache.
template <int kBytes>
void prefetch(const void* first) {
  WINDLASS_UNROLL
  for (int line = 0; line < kBytes; line += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + line, 0, 2);
  }
}

// a * b + c. Whether xsimd fuses it depends on its version.
inline Floats fma(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// sum += a * b, in sum's own register. Left to choose the instruction's form, GCC moves a tile's sums about until
// some spill, which costs a quarter of the speed.
inline void add_product(Floats& sum, Floats a, Floats b) {
#if defined(__FMA__)
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
#else
  sum = fma(a, b, sum);
#endif
}

// Keeps GCC from regrouping a chain of integer sums into a tree, which needs more registers than there are.
template <class Batch>
void pin(Batch& batch) {
#if defined(__x86_64__)
  asm("" : "+v"(batch.data));
#else
  asm("" : "+w"(batch.data));
#endif
}

inline Floats load_bf16(const void* from) {
#if defined(__AVX512F__)
  return as_floats(Ints(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from)))) << 16);
#elif defined(__AVX2__)
  const __m256i spread = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080,  //
                                           0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
  const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  return as_floats(_mm256_shuffle_epi8(twice, spread));
#elif defined(__SSE2__)
  return as_floats(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(static_cast<const __m128i*>(from))));
#else
  return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(static_cast<const std::uint16_t*>(from)), 16));
#endif
}

inline Floats load_f16(const void* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
#elif defined(__F16C__)
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
#elif defined(__SSE2__)
  const Ints high = as_ints(load_bf16(from));
  const Ints magnitude = (high & Ints(0x7fff0000)) >> 3;
  const Ints finite = as_ints(as_floats(magnitude) * Floats(0x1p112F));
  const Ints value = xsimd::select(magnitude >= Ints(0x0f800000), magnitude | Ints(0x7f800000), finite);
  return as_floats(value | (high & as_ints(Floats(-0.0F))));
#else
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(static_cast<const std::uint16_t*>(from))));
#endif
}

// By way of f16, whose conversion takes subnormals at full speed.
inline Floats load_fp8(const void* from) {
  using Bytes = std::int8_t __attribute__((vector_size(kLanes)));
  using Halves = std::int16_t __attribute__((vector_size(2 * kLanes)));
  Bytes bytes;
  std::memcpy(&bytes, from, sizeof bytes);
#if defined(__AVX512F__)
  const auto wide = std::bit_cast<Halves>(_mm256_cvtepi8_epi16(std::bit_cast<__m128i>(bytes)));
#elif defined(__AVX2__)
  const auto wide = std::bit_cast<Halves>(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(std::bit_cast<long long>(bytes))));
#else
  const auto wide = __builtin_convertvector(bytes, Halves);
#endif
  const Halves halves = wide << 7 & static_cast<std::int16_t>(0xbf80);
  return load_f16(&halves) * Floats(kFp8OverF16);
}

inline Ints load_bytes(const void* from) {
#if defined(__AVX512F__)
  return _mm512_cvtepu8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
#else
  std::int32_t widened[kLanes];
  for (int i = 0; i < kLanes; ++i) widened[i] = static_cast<const std::uint8_t*>(from)[i];
  return load_ints(widened);
#endif
}

inline void store_f16(void* to, Floats values) {
#if defined(__AVX512F__)
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__SSE2__)
  convert(&values, DType::f32, to, DType::f16, kLanes);
#else
  vst1_u16(static_cast<std::uint16_t*>(to), vreinterpret_u16_f16(vcvt_f16_f32(values)));
#endif
}

template <DType kType>
Floats load_as(const void* from) {
  if constexpr (kType == DType::bf16) return load_bf16(from);
  if constexpr (kType == DType::f16) return load_f16(from);
  if constexpr (kType == DType::fp8) return load_fp8(from);
  return Floats::load_unaligned(static_cast<const float*>(from));
}

// The elements of an array that one vector covers. A short last slice goes through the same arithmetic as the others.
struct Slice {
  std::int64_t first;
  std::int64_t count;

  template <DType kType = DType::f32>
  Floats load(const void* array) const {
    const std::byte* from = static_cast<const std::byte*>(array) + first * size_of(kType);
    if (count == kLanes) return load_as<kType>(from);
    float padded[kLanes] = {};
    std::memcpy(padded, from, count * size_of(kType));
    return load_as<kType>(padded);
  }

  void store(float* array, Floats values) const {
    if (count == kLanes) return values.store_unaligned(array + first);
    float padded[kLanes];
    values.store_unaligned(padded);
    std::memcpy(array + first, padded, count * sizeof(float));
  }

  // `values`, with `filler` in the lanes past the array's end.
  Floats fill(Floats values, float filler) const {
    static constexpr float kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (count == kLanes) return values;
    return xsimd::select(Floats::load_unaligned(kIndices) < Floats(static_cast<float>(count)), values, Floats(filler));
  }
};

template <class Visit>
void for_slices(std::int64_t count, Visit visit) {
  std::int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(Slice{first, kLanes});
  if (first < count) visit(Slice{first, count - first});
}

// Combines the lanes as a fixed tree.
template <class Combine>
float fold(Floats values, Combine combine) {
  float lanes[kLanes];
  values.store_unaligned(lanes);
  WINDLASS_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    WINDLASS_UNROLL
    for (int i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

inline float sum_of(Floats values) {
  return fold(values, [](float a, float b) { return a + b; });
}

inline float max_of(Floats values) {
  return fold(values, [](float a, float b) { return a > b ? a : b; });
}

// Adding this leaves a small number's nearest integer in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

// Exactly 1 at 0, and exactly 0 below -80, which keeps slow subnormals out of later products. NaN stays NaN.
inline Floats exp(Floats x) {
  const Floats bounded = xsimd::select(x > Floats(88.0F), Floats(88.0F), x);
  const Floats shifted = fma(bounded, Floats(1.44269504F), Floats(kRounder));
  const Floats twos = shifted - Floats(kRounder);
  // ln 2 in two parts, the first short enough that its product is exact.
  const Floats rest = fma(twos, Floats(2.12194440e-4F), fma(twos, Floats(-0.693359375F), bounded));
  Floats series(1.0F / 720);
  WINDLASS_UNROLL
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) series = fma(series, rest, Floats(term));
  const Floats power = as_floats((as_ints(shifted) + Ints(127)) << 23);
  return xsimd::select(x < Floats(-80.0F), Floats(0.0F), series * power);
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
