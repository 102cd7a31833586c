// Codes are kept as they are. Where a type has two levels of scales, a group takes their product.
#include "model_runner/gguf/types.h"

#include <algorithm>
#include <cstring>

#include "model_runner/gguf/iq3_grid.h"

namespace windlass::gguf {
namespace {

using Block = const std::uint8_t*;

float half(Block from) { return from_f16(load<std::uint16_t>(from)); }
std::uint8_t* codes_of(CodedRows& to, std::int64_t group) { return &to.codes[group * to.group]; }

// Sets `kCount` codes, or further bits of them from `place` up, from the same bits of as many bytes.
template <int kCount>
void take_bits(Block from, int shift, unsigned mask, std::uint8_t* codes, int place = 0) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  for (int i = 0; i < kCount; i += 8) {
    const std::uint64_t earlier = place == 0 ? 0 : load<std::uint64_t>(codes + i);
    const std::uint64_t eight = earlier | (load<std::uint64_t>(from + i) >> shift & mask * kEachByte) << place;
    std::memcpy(codes + i, &eight, sizeof eight);
  }
}

// Byte j has value j low, and value j + 16 high.
void take_nibbles(Block from, std::uint8_t* codes) {
  take_bits<16>(from, 0, 15, codes);
  take_bits<16>(from, 4, 15, codes + 16);
}

void take_five_bits(Block from, std::uint8_t* codes) {
  take_nibbles(from + 4, codes);
  const auto high = load<std::uint32_t>(from);
  for (int i = 0; i < 32; ++i) codes[i] |= (high >> i & 1U) << 4;
}

void iq4_nl(Block block, CodedRows& to, std::int64_t group) {
  to.scales[group] = load<std::uint16_t>(block);
  take_nibbles(block + 2, codes_of(to, group));
}

void q4_0(Block block, CodedRows& to, std::int64_t group) {
  iq4_nl(block, to, group);
  to.zeros[group] = 8;
}

void q4_1(Block block, CodedRows& to, std::int64_t group) {
  take_nibbles(block + 4, codes_of(to, group));
  to.set_scale_and_offset(group, half(block), -half(block + 2));
}

void q5_0(Block block, CodedRows& to, std::int64_t group) {
  to.scales[group] = load<std::uint16_t>(block);
  take_five_bits(block + 2, codes_of(to, group));
}

void q5_1(Block block, CodedRows& to, std::int64_t group) {
  take_five_bits(block + 4, codes_of(to, group));
  to.set_scale_and_offset(group, half(block), -half(block + 2));
}

void q8_0(Block block, CodedRows& to, std::int64_t group) {
  to.scales[group] = load<std::uint16_t>(block);
  std::transform(block + 2, block + 34, codes_of(to, group), [](std::uint8_t code) { return code ^ 0x80U; });
}

void mxfp4(Block block, CodedRows& to, std::int64_t group) {
  to.scales[group] = to_f16(from_e8m0(block[0]) / 2);
  take_nibbles(block + 1, codes_of(to, group));
}

// Each 32 bytes hold four runs of 32 values.
void take_two_bits(Block from, std::uint8_t* codes, int place = 0) {
  for (int run = 0; run < 8; ++run) take_bits<32>(from + run / 4 * 32, run % 4 * 2, 3, codes + run * 32, place);
}

void q2_k(Block block, CodedRows& to, std::int64_t group) {
  take_two_bits(block + 16, codes_of(to, group));
  for (int i = 0; i < 16; ++i)
    to.set_scale_and_offset(group + i, half(block + 80) * (block[i] & 15), half(block + 82) * (block[i] >> 4));
}

// Three bits less 4 are four bits less 8, with 4 added.
void q3_k(Block block, CodedRows& to, std::int64_t group) {
  std::uint8_t* codes = codes_of(to, group);
  take_two_bits(block + 32, codes);
  for (int run = 0; run < 8; ++run) take_bits<32>(block, run, 1, codes + run * 32, 2);
  for (int i = 0; i < 256; ++i) codes[i] += 4;
  for (int i = 0; i < 16; ++i) {
    const int steps = (block[96 + i % 8] >> (i / 8 * 4) & 15) | (block[104 + i % 4] >> (i / 4 * 2) & 3) << 4;
    to.set_scale(group + i, half(block + 108) * (steps - 32));
  }
}

// Twelve bytes hold six bits of scale and of offset for each group.
template <int kBits>
void q4_or_q5_k(Block block, CodedRows& to, std::int64_t group) {
  const float scale = half(block);
  const float offset = half(block + 2);
  Block packed = block + 4;
  Block nibbles = block + (kBits == 5 ? 48 : 16);
  for (int i = 0; i < 8; ++i) {
    take_bits<32>(nibbles + i / 2 * 32, i % 2 * 4, 15, codes_of(to, group + i));
    if (kBits == 5) take_bits<32>(block + 16, i, 1, codes_of(to, group + i), 4);
    const int scales = i < 4 ? packed[i] & 63 : (packed[i + 4] & 15) | packed[i - 4] >> 6 << 4;
    const int offsets = i < 4 ? packed[i + 4] & 63 : packed[i + 4] >> 4 | packed[i] >> 6 << 4;
    to.set_scale_and_offset(group + i, scale * scales, offset * offsets);
  }
}

void q6_k(Block block, CodedRows& to, std::int64_t group) {
  std::uint8_t* codes = codes_of(to, group);
  for (int run = 0; run < 4; ++run) take_bits<64>(block + run / 2 * 64, run % 2 * 4, 15, codes + run * 64);
  take_two_bits(block + 128, codes, 4);
  const float scale = half(block + 208);
  for (int i = 0; i < 16; ++i) to.set_scale(group + i, scale * load<std::int8_t>(block + 192 + i));
}

void iq4_xs(Block block, CodedRows& to, std::int64_t group) {
  for (int i = 0; i < 8; ++i) {
    const int steps = (block[4 + i / 2] >> (i % 2 * 4) & 15) | (load<std::uint16_t>(block + 2) >> (2 * i) & 3) << 4;
    to.set_scale(group + i, half(block) * (steps - 32));
    take_nibbles(block + 8 + 16 * i, codes_of(to, group + i));
  }
}

// Nine bits choose four magnitudes from the codebook, and each value has a sign bit.
void iq3_s(Block block, CodedRows& to, std::int64_t group) {
  std::uint8_t* codes = codes_of(to, group);
  for (int i = 0; i < 256; ++i) {
    const int entry = block[2 + i / 4] | (block[66 + i / 32] >> (i / 4 % 8) & 1) << 8;
    codes[i] = (kIq3Grid[entry] >> (i % 4 * 3) & 7) | (block[74 + i / 8] >> (i % 8) & 1) << 3;
  }
  for (int i = 0; i < 8; ++i) to.set_scale(group + i, half(block) * (1 + 2 * (block[106 + i / 2] >> (i % 2 * 4) & 15)));
}

constexpr Type coded(std::uint32_t id, const char* name, int values, int bytes, Coding coding,
                     decltype(Type::unpack) unpack) {
  return {id, name, values, bytes, DType::f32, coding, unpack};
}

constexpr std::array kTypes{
    Type{0, "F32", 1, 4, DType::f32},
    Type{1, "F16", 1, 2, DType::f16},
    Type{30, "BF16", 1, 2, DType::bf16},
    coded(2, "Q4_0", 32, 18, coding::kQ4, q4_0),
    coded(3, "Q4_1", 32, 20, coding::kQ4Offset, q4_1),
    coded(6, "Q5_0", 32, 22, coding::kQ5, q5_0),
    coded(7, "Q5_1", 32, 24, coding::kQ5Offset, q5_1),
    coded(8, "Q8_0", 32, 34, coding::kQ8, q8_0),
    coded(10, "Q2_K", 256, 84, coding::kQ4OffsetHalves, q2_k),
    coded(11, "Q3_K", 256, 110, coding::table(Levels::centred, 16), q3_k),
    coded(12, "Q4_K", 256, 144, coding::kQ4Offset, q4_or_q5_k<4>),
    coded(13, "Q5_K", 256, 176, coding::kQ5Offset, q4_or_q5_k<5>),
    coded(14, "Q6_K", 256, 210, coding::kQ6Halves, q6_k),
    coded(20, "IQ4_NL", 32, 18, coding::table(Levels::nonlinear), iq4_nl),
    coded(21, "IQ3_S", 256, 110, coding::table(Levels::odd), iq3_s),
    coded(23, "IQ4_XS", 256, 136, coding::table(Levels::nonlinear), iq4_xs),
    coded(39, "MXFP4", 32, 17, coding::table(Levels::fp4), mxfp4),
    Type{16, "IQ2_XXS"},
    Type{17, "IQ2_XS"},
    Type{18, "IQ3_XXS"},
    Type{19, "IQ1_S"},
    Type{22, "IQ2_S"},
    Type{29, "IQ1_M"},
    Type{34, "TQ1_0"},
    Type{35, "TQ2_0"},
    Type{40, "NVFP4"},
    Type{41, "Q1_0"},
    Type{42, "Q2_0"},
    Type{43, "F8_E4M3"},
};

}  // namespace

const Type* find_type(std::uint32_t id) {
  const auto* const found = std::ranges::find(kTypes, id, &Type::id);
  return found != kTypes.end() && found->block_values != 0 ? found : nullptr;
}

std::string type_name(std::uint32_t id) {
  const auto* const found = std::ranges::find(kTypes, id, &Type::id);
  return found != kTypes.end() ? found->name : "number " + std::to_string(id);
}

}  // namespace windlass::gguf
