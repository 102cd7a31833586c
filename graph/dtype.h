// Element types, and scalar conversions between them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace windlass {

// `order` holds no data: it is the edge that puts a write to memory before its readers. Only the KV cache is fp8.
enum class DType : std::uint8_t { f32, f16, bf16, i32, u8, order, fp8 };

std::string_view name_of(DType type);

constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::f32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::fp8:
    case DType::u8: return 1;
    case DType::order: break;
  }
  return 0;
}

constexpr bool is_float(DType type) { return type == DType::f32 || type == DType::f16 || type == DType::bf16; }

constexpr float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// Both narrowings round to nearest, ties to even, and keep NaN and infinity.
constexpr std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<std::uint16_t>(bits >> 16 | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}
std::uint16_t to_f16(float value);
float from_f16(std::uint16_t bits);

// E4M3, whose bits are those of an f16 that is this many times smaller. Narrowing saturates at 448, NaN too.
inline constexpr float kFp8OverF16 = 256;
std::uint8_t to_fp8(float value);
float from_fp8(std::uint8_t bits);
// A power of two, as MXFP4 has for a scale.
float from_e8m0(std::uint8_t bits);

// `value` as it reads back after being stored in `type`.
float round_to(DType type, float value);

// Converts `count` elements. Neither buffer needs alignment.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t step) { return (value + step - 1) / step; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) { return ceil_div(value, step) * step; }

using Bytes = std::span<const std::byte>;

}  // namespace windlass
