// Weights as small integers. A row is cut into groups of columns, and within one
//
//   value = scale * (code - zero)
//
// with an f16 scale and unsigned code and zero. At 8 bits the zero is always 128. The product is exact in f32.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace windlass {

// The group that `quantise_row` makes. Every group is a multiple of it.
inline constexpr int kQuantisedGroup = 32;
inline constexpr int kZeroAt8Bits = 128;

// Some rows of a matrix, one code to a byte, for a back end to pack its own way.
struct CodedRows {
  CodedRows(std::int64_t rows, std::int64_t columns, int group);

  std::int64_t columns;
  std::int64_t group;
  std::int64_t groups;                // in a row; columns past the last hold the group's zero
  std::vector<std::uint8_t> codes;    // [rows][groups * group]
  std::vector<std::uint16_t> scales;  // [rows][groups]
  std::vector<std::uint8_t> zeros;    // [rows][groups]

  // Writes `columns` values.
  void decode_row(std::int64_t row, float* to) const;
};

// Fills one row, with no calibration. 8 bits are symmetric. 4 bits search for the range with the least squared error.
// A group with a non-finite value decodes as NaN.
void quantise_row(std::span<const float> values, int bits, CodedRows& to, std::int64_t row);

}  // namespace windlass
