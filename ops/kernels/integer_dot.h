// Dot products of bytes: each 32-bit lane multiplies four unsigned weight codes by four signed activations.
#pragma once

#include "ops/kernels/simd.h"

namespace windlass::cpu::WINDLASS_KERNELS {

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || !defined(__AVX2__)

inline constexpr bool kPairsSaturate = false;

inline Ints add_products(Ints sum, Ints codes, Ints x) {
#if defined(__AVX512VNNI__)
  return _mm512_dpbusd_epi32(sum, codes, x);
#elif defined(__AVXVNNI__)
  return _mm256_dpbusd_avx_epi32(sum, codes, x);
#elif defined(__SSE2__)
  const __m128i even = _mm_madd_epi16(codes & Ints(0x00ff00ff), _mm_srai_epi16(_mm_slli_epi16(x, 8), 8));
  return sum + Ints(even) + Ints(_mm_madd_epi16(_mm_srli_epi16(codes, 8), _mm_srai_epi16(x, 8)));
#elif defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sum, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(x));
#else
  const int8x16_t a = vreinterpretq_s8_s32(codes);
  const int8x16_t b = vreinterpretq_s8_s32(x);
  return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
}

inline std::int32_t narrow_sum(std::int32_t first_pairs, std::int32_t second_pairs) {
  return first_pairs + second_pairs;
}
inline Ints add_narrow_products(Ints sum, Ints codes, Ints x) { return add_products(sum, codes, x); }
inline Ints finish_narrow_sum(Ints sum) { return sum; }

#else

// These instructions add two products into 16 bits, and saturate. 255 * 128 fits, so for 8-bit codes the quantiser
// keeps each pair of activations within 128 together.
inline constexpr bool kPairsSaturate = true;

#if defined(__AVX512BW__)
inline Ints multiply_pairs(Ints codes, Ints x) { return _mm512_maddubs_epi16(codes, x); }
inline Ints add_halves(Ints a, Ints b) { return _mm512_add_epi16(a, b); }
inline Ints join_halves(Ints sum) { return _mm512_madd_epi16(sum, _mm512_set1_epi16(1)); }
#else
inline Ints multiply_pairs(Ints codes, Ints x) { return _mm256_maddubs_epi16(codes, x); }
inline Ints add_halves(Ints a, Ints b) { return _mm256_add_epi16(a, b); }
inline Ints join_halves(Ints sum) { return _mm256_madd_epi16(sum, _mm256_set1_epi16(1)); }
#endif

inline Ints add_products(Ints sum, Ints codes, Ints x) { return sum + join_halves(multiply_pairs(codes, x)); }

// Codes of under 8 bits are summed in each half of a lane, which saves a multiplication a step. Once the middle byte is
// out, a half holds 16 products of at most 16 * 127, or 8 of 32 * 127. It may wrap round on the way there.
inline std::int32_t narrow_sum(std::int32_t first_pairs, std::int32_t second_pairs) {
  return second_pairs << 16 | (first_pairs & 0xffff);
}
inline Ints add_narrow_products(Ints sum, Ints codes, Ints x) { return add_halves(sum, multiply_pairs(codes, x)); }
inline Ints finish_narrow_sum(Ints sum) { return join_halves(sum); }

#endif

// Each lane multiplies two signed 16-bit words by two others.
#if defined(__x86_64__)
inline constexpr bool kMultipliesWords = true;
#else
inline constexpr bool kMultipliesWords = false;
#endif

inline Ints add_word_products(Ints sum, Ints a, Ints b) {
#if defined(__AVX512VNNI__)
  return _mm512_dpwssd_epi32(sum, a, b);
#elif defined(__AVXVNNI__)
  return _mm256_dpwssd_avx_epi32(sum, a, b);
#elif defined(__AVX512BW__)
  return sum + Ints(_mm512_madd_epi16(a, b));
#elif defined(__AVX2__)
  return sum + Ints(_mm256_madd_epi16(a, b));
#elif defined(__SSE2__)
  return sum + Ints(_mm_madd_epi16(a, b));
#else
  return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

// Sixteen bytes, as `look_up` wants them.
inline Ints load_table(const std::uint8_t* table) {
  std::uint8_t repeated[kVectorBytes];
  WINDLASS_UNROLL
  for (int first = 0; first < kVectorBytes; first += 16) std::memcpy(repeated + first, table, 16);
  return load_ints(repeated);
}

// Replaces each byte, which is below 16, with that entry.
inline Ints look_up(Ints table, Ints indices) {
#if defined(__AVX512BW__)
  return _mm512_shuffle_epi8(table, indices);
#elif defined(__AVX2__)
  return _mm256_shuffle_epi8(table, indices);
#elif defined(__aarch64__)
  return vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(table), vreinterpretq_u8_s32(indices)));
#else
  std::uint8_t entries[kVectorBytes];
  std::uint8_t bytes[kVectorBytes];
  std::memcpy(entries, &table, sizeof entries);
  std::memcpy(bytes, &indices, sizeof bytes);
  for (std::uint8_t& byte : bytes) byte = entries[byte];
  return load_ints(bytes);
#endif
}

// Arm multiplies signed by signed, so there an 8-bit code loses its zero as it is loaded.
#if defined(__aarch64__)
inline constexpr bool kSignedCodes = true;
#else
inline constexpr bool kSignedCodes = false;
#endif

}  // namespace windlass::cpu::WINDLASS_KERNELS
