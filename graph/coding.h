// The few ways in which weights are held as codes. A row is cut into groups of columns, and within one
//
//   value = scale * (level of the code - zero)
//
// with an f16 scale. Every checkpoint format is read into one of these, and kernels know no others.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace windlass {

// Columns are packed and multiplied in blocks of this many. A group is half a block, or whole ones.
inline constexpr int kQuantisedGroup = 32;
inline constexpr int kZeroAt8Bits = 128;

// What a code stands for. Those after `fp8` are tables of 16, and have no zero.
enum class Levels : std::uint8_t {
  integers,
  fp8,        // E4M3 over kFp8OverF16, which keeps usual scales clear of f16's subnormals
  fp4,        // E2M1, doubled
  nonlinear,  // GGUF's IQ4
  odd,        // -15 to 15
  centred,    // -8 to 7
};

enum class Zeros : std::uint8_t {
  none,        // nothing is stored: for integers, it is the middle code
  whole,       // a byte
  fractional,  // an f16
};

struct Coding {
  int bits = 8;
  int group = kQuantisedGroup;
  Levels levels = Levels::integers;
  Zeros zeros = Zeros::none;

  constexpr bool has_table() const { return levels > Levels::fp8; }
  constexpr bool has_half_blocks() const { return group < kQuantisedGroup; }
  // The columns that are packed together, and the bytes of their scales and zeros in one row.
  constexpr int span() const { return has_half_blocks() ? kQuantisedGroup : group; }
  constexpr int header_bytes() const {
    return span() / group * (2 + (zeros == Zeros::fractional ? 2 : zeros == Zeros::whole ? 1 : 0));
  }
  constexpr int span_bytes() const { return header_bytes() + span() * bits / 8; }

  bool operator==(const Coding&) const = default;
};

// Only q8, q4 and FP8 may have groups of several blocks.
namespace coding {
inline constexpr Coding kQ8{8};
inline constexpr Coding kQ4{4, 32, Levels::integers, Zeros::whole};
inline constexpr Coding kFp8{8, 32, Levels::fp8};
inline constexpr Coding kFp8In128{8, 128, Levels::fp8};
inline constexpr Coding kQ4Offset{4, 32, Levels::integers, Zeros::fractional};
inline constexpr Coding kQ4OffsetHalves{4, 16, Levels::integers, Zeros::fractional};
inline constexpr Coding kQ5{5};
inline constexpr Coding kQ5Offset{5, 32, Levels::integers, Zeros::fractional};
inline constexpr Coding kQ6Halves{6, 16};
constexpr Coding table(Levels levels, int group = kQuantisedGroup) { return {4, group, levels}; }
constexpr Coding grouped(Coding coding, int group) { return {coding.bits, group, coding.levels, coding.zeros}; }
inline constexpr std::array kAll{kQ8,
                                 kQ4,
                                 kFp8,
                                 kQ4Offset,
                                 kQ4OffsetHalves,
                                 kQ5,
                                 kQ5Offset,
                                 kQ6Halves,
                                 table(Levels::fp4),
                                 table(Levels::fp4, 16),
                                 table(Levels::nonlinear),
                                 table(Levels::odd),
                                 table(Levels::centred, 16)};
}  // namespace coding

// Such as q4, q5+offset or fp4g16.
std::string to_string(const Coding& coding);

using LevelTable = std::array<std::int8_t, 16>;
const LevelTable& table_of(Levels levels);
// Less the zero, where that is not stored.
float level_of(const Coding& coding, std::uint8_t code);

// Some rows of a matrix, one code to a byte, for a back end to pack its own way.
struct CodedRows {
  CodedRows(std::int64_t rows, std::int64_t columns, const Coding& coding);

  Coding coding;
  std::int64_t columns;
  std::int64_t group;
  std::int64_t groups;                          // in a row, to the end of a block; the padding stands for 0
  std::vector<std::uint8_t> codes;              // [rows][groups * group]
  std::vector<std::uint16_t> scales;            // [rows][groups]
  std::vector<std::uint8_t> zeros;              // the same, or empty: see Zeros
  std::vector<std::uint16_t> fractional_zeros;  // likewise

  // A format's own scales may be finer than f16. If this has an item for each group, the next two functions keep them
  // here instead, for `decode_row`.
  struct ExactGroup {
    float scale;
    float offset;
  };
  std::vector<ExactGroup> exact;

  void set_scale(std::int64_t index, float scale);
  // Sets a group with fractional zeros, whose codes are there, to stand for scale * code - offset.
  void set_scale_and_offset(std::int64_t index, float scale, float offset);
  float zero(std::int64_t index) const;
  // Writes `columns` values.
  void decode_row(std::int64_t row, float* to) const;

 private:
  std::array<float, 256> levels_{};
};

}  // namespace windlass
