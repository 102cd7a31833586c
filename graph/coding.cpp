#include "graph/coding.h"

#include <algorithm>
#include <cmath>

#include "graph/dtype.h"

namespace windlass {

std::string to_string(const Coding& coding) {
  constexpr std::array kNames{"q", "fp", "fp", "iq", "odd", "centred"};
  return kNames[static_cast<int>(coding.levels)] + std::to_string(coding.bits) +
         (coding.group == kQuantisedGroup ? "" : "g" + std::to_string(coding.group)) +
         (coding.zeros == Zeros::fractional ? "+offset" : "");
}

const LevelTable& table_of(Levels levels) {
  static constexpr std::array<LevelTable, 4> kTables{{
      {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
      {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15},
      {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7},
  }};
  return kTables.at(static_cast<int>(levels) - static_cast<int>(Levels::fp4));
}

float level_of(const Coding& coding, std::uint8_t code) {
  if (coding.has_table()) return table_of(coding.levels)[code];
  if (coding.levels == Levels::fp8) return from_fp8(code) / kFp8OverF16;
  return static_cast<float>(coding.zeros == Zeros::none ? code - (1 << (coding.bits - 1)) : code);
}

CodedRows::CodedRows(std::int64_t rows, std::int64_t columns, const Coding& coding)
    : coding(coding),
      columns(columns),
      group(coding.group),
      groups(round_up(columns, coding.span()) / group),
      codes(rows * groups * group),
      scales(rows * groups),
      zeros(coding.zeros == Zeros::whole ? scales.size() : 0),
      fractional_zeros(coding.zeros == Zeros::fractional ? scales.size() : 0) {
  for (int code = 0; code < 1 << coding.bits; ++code) levels_[code] = level_of(coding, code);
}

float CodedRows::zero(std::int64_t index) const {
  if (coding.zeros == Zeros::fractional) return from_f16(fractional_zeros[index]);
  return coding.zeros == Zeros::whole ? static_cast<float>(zeros[index]) : 0;
}

void CodedRows::set_scale(std::int64_t index, float scale) {
  exact.empty() ? void(scales[index] = to_f16(scale)) : void(exact[index] = {scale, 0});
}

void CodedRows::set_scale_and_offset(std::int64_t index, float scale, float offset) {
  if (!exact.empty()) {
    exact[index] = {scale, offset};
    return;
  }
  // Past this, f16 cannot tell the codes apart beside the zero, and the group is as good as constant.
  constexpr float kLargestZero = 32768;
  scales[index] = to_f16(scale);
  if (scale != 0 && std::abs(offset) <= kLargestZero * std::abs(scale)) {
    fractional_zeros[index] = to_f16(offset / scale);
    return;
  }
  std::fill_n(&codes[index * group], group, 0);
  scales[index] = to_f16(offset);
  fractional_zeros[index] = to_f16(1);
}

void CodedRows::decode_row(std::int64_t row, float* to) const {
  for (std::int64_t first = 0, index = row * groups; first < columns; first += group, ++index) {
    const float scale = exact.empty() ? from_f16(scales[index]) : exact[index].scale;
    const float offset = exact.empty() ? scale * zero(index) : exact[index].offset;
    for (std::int64_t i = 0; i < std::min(group, columns - first); ++i) {
      to[first + i] = scale * levels_[codes[index * group + i]] - offset;
    }
  }
}

}  // namespace windlass
