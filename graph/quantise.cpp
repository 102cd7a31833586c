#include "graph/quantise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "graph/dtype.h"

namespace windlass {
namespace {

// The vector that every processor has. Billions of weights pass through here while a model loads.
using Lanes = float __attribute__((vector_size(16)));
using Group = std::array<Lanes, kQuantisedGroup / 4>;

// Adding this leaves a small number's nearest integer in the sum's low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr float kSmallestScale = 0x1p-24F;  // of f16

Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
float sum_of(Lanes lanes) { return lanes[0] + lanes[1] + lanes[2] + lanes[3]; }

struct Grid {
  float scale;
  float zero;
  float top;  // the largest code

  // code - zero, for the codes nearest to `values`.
  Lanes steps(Lanes values) const {
    return lesser(greater(values * (1 / scale), Lanes{} - zero), Lanes{} + (top - zero)) + kRounder - kRounder;
  }
};

struct Bounds {
  float low;   // at most 0
  float high;  // at least 0
  bool finite;
};

Bounds bounds_of(const Group& group) {
  Lanes low{};
  Lanes high{};
  Lanes poison{};
  for (const Lanes values : group) {
    low = lesser(low, values);
    high = greater(high, values);
    poison += values * 0;
  }
  return {std::min({low[0], low[1], low[2], low[3]}), std::max({high[0], high[1], high[2], high[3]}),
          sum_of(poison) == 0};
}

Grid fit_8_bits(const Bounds& bounds) {
  const float scale = std::max(-bounds.low, bounds.high) / 127;
  // Among f16's subnormals, rounding down would clip the largest values.
  return {scale < 0x1p-14F ? scale + kSmallestScale / 2 : scale, kZeroAt8Bits, 255};
}

// Tries cutting the range into a few numbers of steps. For the codes each gives, the best scale has a closed form.
Grid fit_4_bits(const Group& group, const Bounds& bounds) {
  Grid best{kSmallestScale, 8, 15};
  float best_gain = 0;
  for (const float step_count : {14.0F, 14.4F, 14.8F, 15.2F, 15.6F, 16.0F, 16.5F}) {
    Grid grid{std::max((bounds.high - bounds.low) / step_count, kSmallestScale), 0, 15};
    const float centred = (grid.top - (bounds.high + bounds.low) / grid.scale) / 2;
    grid.zero = std::clamp(centred, 0.0F, grid.top) + kRounder - kRounder;
    Lanes cross{};
    Lanes squares{};
    for (const Lanes values : group) {
      const Lanes steps = grid.steps(values);
      cross += steps * values;
      squares += steps * steps;
    }
    grid.scale = sum_of(cross) / std::max(sum_of(squares), 1.0F);
    if (const float gain = grid.scale * sum_of(cross); gain > best_gain) {
      best_gain = gain;
      best = grid;
    }
  }
  return best;
}

void quantise_blocks(std::span<const float> values, int bits, CodedRows& to, std::int64_t row) {
  for (std::int64_t first = 0, index = row * to.groups; first < std::ssize(values); first += kQuantisedGroup, ++index) {
    Group group{};
    std::memcpy(group.data(), &values[first], std::min(sizeof group, values.subspan(first).size_bytes()));
    const Bounds bounds = bounds_of(group);
    if (!bounds.finite) group = {};
    Grid grid = bits == 8 ? fit_8_bits(bounds) : fit_4_bits(group, bounds);
    to.scales[index] = to_f16(bounds.finite ? std::max(grid.scale, kSmallestScale) : NAN);
    if (bits == 4) to.zeros[index] = static_cast<std::uint8_t>(grid.zero);
    grid.scale = bounds.finite ? from_f16(to.scales[index]) : 1;

    for (Lanes& lanes : group) lanes = grid.steps(lanes) + (grid.zero + kRounder);
    const auto codes = std::bit_cast<std::array<std::uint32_t, kQuantisedGroup>>(group);
    std::ranges::transform(codes, &to.codes[index * kQuantisedGroup],
                           [](std::uint32_t code) { return static_cast<std::uint8_t>(code); });
  }
}

std::uint8_t nearest_code(const Coding& coding, float level) {
  if (coding.levels == Levels::fp8) return to_fp8(level * kFp8OverF16);
  if (coding.has_table()) {
    const LevelTable& table = table_of(coding.levels);
    const auto distance = [&](std::int8_t entry) { return std::abs(static_cast<float>(entry) - level); };
    return static_cast<std::uint8_t>(std::ranges::min_element(table, {}, distance) - table.begin());
  }
  const auto top = static_cast<float>((1 << coding.bits) - 1);
  return static_cast<std::uint8_t>(std::clamp(level - level_of(coding, 0), 0.0F, top) + kRounder - kRounder);
}

float top_level(const Coding& coding) {
  if (coding.has_table()) return std::ranges::max(table_of(coding.levels));
  return level_of(coding, coding.levels == Levels::fp8 ? 0x7e : (1 << coding.bits) - 1);
}

void quantise_group(std::span<const float> values, CodedRows& to, std::int64_t index) {
  const Coding& coding = to.coding;
  float low = 0;
  float high = 0;
  float poison = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
    poison += value * 0;
  }
  if (poison != 0) {
    to.scales[index] = to_f16(NAN);
    return;
  }
  const float range = coding.zeros == Zeros::none ? std::max(-low, high) : high - low;
  to.scales[index] = to_f16(std::max(range / top_level(coding), kSmallestScale));
  const float per_value = 1 / from_f16(to.scales[index]);
  if (coding.zeros == Zeros::whole) to.zeros[index] = nearest_code(coding, -low * per_value);
  if (coding.zeros == Zeros::fractional) to.fractional_zeros[index] = to_f16(-low * per_value);
  const float zero = to.zero(index);
  for (std::int64_t i = 0; i < to.group; ++i)
    to.codes[index * to.group + i] = nearest_code(coding, (i < std::ssize(values) ? values[i] * per_value : 0) + zero);
}

// E4M3's values are whole multiples of this step in exponent `top` and the three below it, and at most 120 of them.
float fp8_step(int top) { return static_cast<float>(1 << top) * 0x1p-13F; }

// For each highest exponent in a block, every FP8 code's q8 code.
auto fp8_roundings() {
  std::array<std::array<std::uint8_t, 256>, 16> tables{};
  for (int top = 0; top < std::ssize(tables); ++top) {
    for (int code = 0; code < 256; ++code) {
      const float steps = from_fp8(code) / fp8_step(top);
      tables[top][code] = kZeroAt8Bits + (std::abs(steps) < kZeroAt8Bits ? std::lrint(steps) : 0);
    }
  }
  return tables;
}

}  // namespace

void quantise_row(std::span<const float> values, CodedRows& to, std::int64_t row) {
  if (to.coding == coding::kQ8 || to.coding == coding::kQ4) return quantise_blocks(values, to.coding.bits, to, row);
  for (std::int64_t first = 0, index = row * to.groups; first < std::ssize(values); first += to.group, ++index)
    quantise_group(values.subspan(first, std::min(to.group, std::ssize(values) - first)), to, index);
}

bool widens_exactly(const Coding& coding) {
  return coding.levels != Levels::fp8 && coding.zeros == Zeros::none && !coding.has_half_blocks();
}

void widen_rows(const CodedRows& from, CodedRows& to, std::int64_t place) {
  std::array<std::uint8_t, 256> wide{};
  for (int code = 0; code < 1 << from.coding.bits; ++code)
    wide[code] = static_cast<std::uint8_t>(level_of(from.coding, code) + kZeroAt8Bits);
  for (std::int64_t row = 0; row < std::ssize(from.scales) / from.groups; ++row) {
    const std::int64_t first = (place + row) * to.groups;
    const std::uint8_t* codes = &from.codes[row * from.groups * from.group];
    std::transform(codes, codes + to.groups * to.group, &to.codes[first * to.group],
                   [&](std::uint8_t code) { return wide[code]; });
    for (std::int64_t group = 0; group < to.groups; ++group)
      to.scales[first + group] = from.scales[row * from.groups + group * to.group / from.group];
  }
}

void round_fp8_rows(const CodedRows& from, CodedRows& to, std::int64_t place) {
  static const auto kRoundings = fp8_roundings();
  for (std::int64_t row = 0; row < std::ssize(from.scales) / from.groups; ++row) {
    for (std::int64_t block = 0, index = (place + row) * to.groups; block < to.groups; ++block, ++index) {
      const std::uint8_t* codes = &from.codes[row * from.groups * from.group + block * kQuantisedGroup];
      std::uint8_t top = 0;
      for (int i = 0; i < kQuantisedGroup; ++i) top = std::max<std::uint8_t>(top, codes[i] >> 3 & 15U);
      std::transform(codes, codes + kQuantisedGroup, &to.codes[index * kQuantisedGroup],
                     [&table = kRoundings[top]](std::uint8_t code) { return table[code]; });
      const float scale = from_f16(from.scales[row * from.groups + block * kQuantisedGroup / from.group]);
      to.scales[index] = to_f16(scale * fp8_step(top) / kFp8OverF16);
    }
  }
}

}  // namespace windlass
