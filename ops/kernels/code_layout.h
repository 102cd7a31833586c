// Reads a panel of coded weights. ops/packed_weight.h has the layout.
#pragma once

#include "ops/kernels/integer_dot.h"
#include "ops/kernels/product.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// A block is read in steps, each of which gives a lane four codes.
inline constexpr int kBlockSteps = kQuantisedGroup / 4;

// Which table it has, and how many blocks make a group, are left to run time. Widened codes take a byte each.
template <Coding kCoding, bool kIsWidened = false>
struct CodeLayout {
  static constexpr int kBits = kIsWidened ? 8 : kCoding.bits;
  static constexpr int kHalves = kCoding.has_half_blocks() ? 2 : 1;
  static constexpr int kHeaderBytes = kPanelWidth * kCoding.header_bytes();
  static constexpr int kBlockBytes = kPanelWidth * kQuantisedGroup * kBits / 8;
  static constexpr bool kIsCentred = kCoding.zeros == Zeros::none;
  static constexpr bool kIsFp8 = kCoding.levels == Levels::fp8;

  Ints table{};

  explicit CodeLayout(const Product& product) {
    if constexpr (kCoding.has_table()) table = load_table(product.table);
  }

  static Floats scale(const std::byte* header, int half, int vector) {
    return load_f16(header + (half * kPanelWidth + vector * kLanes) * 2);
  }

  static Floats zero(const std::byte* header, int half, int vector) {
    const std::byte* zeros = header + kHalves * kPanelWidth * 2;
    if constexpr (kIsCentred) return Floats(middle_byte(kCoding));
    if constexpr (kCoding.zeros == Zeros::whole) return xsimd::to_float(load_bytes(zeros + vector * kLanes));
    return scale(zeros, half, vector);
  }

  // One unsigned byte for each code.
  Ints bytes(const std::byte* block, int step, int vector) const {
    const auto word = [&](int index) { return load_ints(block + (2 * index + vector) * kVectorBytes); };
    if constexpr (kBits == 8) return word(step);
    if constexpr (kBits == 4) {
      const Ints codes = word(step / 2) >> (step % 2 * 4) & Ints(0x0f0f0f0f);
      return kCoding.has_table() ? look_up(table, codes) : codes;
    }
    // Steps made of spare bits read their words again. If GCC sees that, it keeps the words instead, and spills them.
    if (step >= kBits) asm("" : "+r"(block));
    Ints codes(0);
    WINDLASS_UNROLL
    for (int index = 0; index < kBits; ++index) {
      const auto [shift, mask] = CodeBits(kBits, step, index);
      if (mask != 0) codes |= word(index) >> shift & Ints(static_cast<std::int32_t>(mask));
    }
    return codes;
  }
};

// The same weights, once any table has been applied.
constexpr Coding looked_up(Coding coding) { return {byte_bits(coding), coding.group, Levels::integers, coding.zeros}; }

// Calls visit.operator()<kCoding>() with the layout of the product's coding.
template <class Visit>
void with_coding(const Product& product, Visit visit) {
  const Coding& given = product.coding;
  const auto matches = [&]<Coding kCoding>() {
    const bool same = given.bits == kCoding.bits && given.zeros == kCoding.zeros &&
                      given.has_half_blocks() == kCoding.has_half_blocks() && byte_bits(given) == byte_bits(kCoding) &&
                      (kCoding.has_table() ? given.has_table() : given.levels == kCoding.levels);
    if (same) visit.template operator()<kCoding>();
    return same;
  };
  const auto first_of = [&]<Coding... kCodings>() { (matches.template operator()<kCodings>() || ...); };
  using namespace coding;
  first_of.template operator()<kQ8, kQ4, kQ4Offset, kQ5, kQ5Offset, kQ6Halves, table(Levels::fp4),
                               table(Levels::fp4, 16), table(Levels::nonlinear), kQ4OffsetHalves, kFp8>();
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
