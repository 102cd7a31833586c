#include "graph/dtype.h"

#include <array>
#include <cmath>
#include <cstring>

namespace windlass {
namespace {

template <class T>
T load(const void* from, std::size_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(from) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* to, std::size_t index, T value) {
  std::memcpy(static_cast<std::byte*>(to) + index * sizeof(T), &value, sizeof(T));
}

template <class Read>
void convert_from(Read read, void* to, DType type, std::size_t count) {
  const auto each = [&](auto narrow) {
    for (std::size_t i = 0; i < count; ++i) store(to, i, narrow(read(i)));
  };
  switch (type) {
    case DType::f32: return each([](float value) { return value; });
    case DType::f16: return each([](float value) { return to_f16(value); });
    case DType::bf16: return each([](float value) { return to_bf16(value); });
    case DType::i32: return each([](float value) { return static_cast<std::int32_t>(value); });
    case DType::fp8: return each([](float value) { return to_fp8(value); });
    case DType::u8: return each([](float value) { return static_cast<std::uint8_t>(value); });
    case DType::order: return;
  }
}

}  // namespace

std::string_view name_of(DType type) {
  static constexpr std::array<std::string_view, 7> kNames{"f32", "f16", "bf16", "i32", "u8", "order", "fp8"};
  return kNames[static_cast<std::size_t>(type)];
}

std::uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = bits >> 16 & 0x8000U;
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  std::uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= std::bit_cast<std::uint32_t>(65520.0F)) {
    half = 0x7c00U;
  } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Beside 0.5, an f32's last bit is worth 2^-24, f16's smallest step: the addition does the rounding.
    half = std::bit_cast<std::uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  } else {
    half = (magnitude - ((127U - 15U) << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(sign | half);
}

float from_f16(std::uint16_t bits) {
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  const bool finite = (bits & 0x7c00U) != 0x7c00U;
  const float magnitude =
      finite ? std::bit_cast<float>(shifted) * 0x1p112F : std::bit_cast<float>(shifted | 0x7f800000U);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

std::uint8_t to_fp8(float value) {
  const float magnitude = std::fabs(value) < 448 ? std::fabs(value) : 448;
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  // Beside 2^14, an f32's last bit is worth 2^-9, the smallest step.
  const std::uint32_t code =
      magnitude < 0x1p-6F ? std::bit_cast<std::uint32_t>(magnitude + 0x1p14F) - std::bit_cast<std::uint32_t>(0x1p14F)
                          : (bits - ((127U - 7U) << 23) + 0x7ffffU + (bits >> 20 & 1U)) >> 20;
  return static_cast<std::uint8_t>((std::bit_cast<std::uint32_t>(value) >> 24 & 0x80U) | code);
}

float from_fp8(std::uint8_t bits) { return from_f16((bits & 0x80U) << 8 | (bits & 0x7fU) << 7) * kFp8OverF16; }

float from_e8m0(std::uint8_t bits) { return std::ldexp(1.0F, bits - 127); }

float round_to(DType type, float value) {
  if (type == DType::fp8) return from_fp8(to_fp8(value));
  if (type == DType::f16) return from_f16(to_f16(value));
  return type == DType::bf16 ? from_bf16(to_bf16(value)) : value;
}

void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  const auto with = [&](auto read) { convert_from(read, to, to_type, count); };
  switch (from_type) {
    case DType::f32: return with([=](std::size_t i) { return load<float>(from, i); });
    case DType::f16: return with([=](std::size_t i) { return from_f16(load<std::uint16_t>(from, i)); });
    case DType::bf16: return with([=](std::size_t i) { return from_bf16(load<std::uint16_t>(from, i)); });
    case DType::i32: return with([=](std::size_t i) { return static_cast<float>(load<std::int32_t>(from, i)); });
    case DType::fp8: return with([=](std::size_t i) { return from_fp8(load<std::uint8_t>(from, i)); });
    case DType::u8: return with([=](std::size_t i) { return static_cast<float>(load<std::uint8_t>(from, i)); });
    case DType::order: return;
  }
}

}  // namespace windlass
