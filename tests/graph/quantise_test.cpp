#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "graph/quantise.h"
#include "graph/weight.h"

namespace windlass {
namespace {

std::vector<float> normal_values(std::size_t count, float deviation) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

std::vector<float> round_trip(const std::vector<float>& values, int bits) {
  return Weight::from_values("w", 1, std::ssize(values), {.coding = bits == 8 ? coding::kQ8 : coding::kQ4}, values)
      .read_floats();
}

double relative_error(const std::vector<float>& values, int bits) {
  const std::vector<float> decoded = round_trip(values, bits);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error += std::pow(decoded[i] - values[i], 2);
    size += std::pow(values[i], 2);
  }
  return std::sqrt(error / size);
}

// Cutting a group's range into 15 steps, with no search, gives 0.081.
TEST(Quantise, KeepsNormalWeightsClose) {
  for (const float deviation : {1e-3F, 1.0F, 1e3F}) {
    const std::vector<float> values = normal_values(10'001, deviation);
    EXPECT_LT(relative_error(values, 8), 0.006) << deviation;
    EXPECT_LT(relative_error(values, 4), 0.077) << deviation;
  }
}

TEST(Quantise, RoundsOnlyTheSmallValuesOfFp8) {
  constexpr int kColumns = 4096;
  CodedRows stored(1, kColumns, coding::kFp8In128);
  CodedRows rounded(1, kColumns, coding::kQ8);
  std::vector<float> values = normal_values(kColumns, 0.02F);
  for (int i = 0; i < kColumns; i += 256) values[i] *= 40;
  quantise_row(values, stored, 0);
  round_fp8_rows(stored, rounded, 0);
  std::vector<float> after(kColumns);
  stored.decode_row(0, values.data());
  rounded.decode_row(0, after.data());
  for (int i = 0; i < kColumns; ++i) {
    const auto block = std::span(values).subspan(i - i % kQuantisedGroup, kQuantisedGroup);
    const float largest = std::abs(std::ranges::max(block, {}, [](float value) { return std::abs(value); }));
    EXPECT_NEAR(after[i], values[i], std::abs(values[i]) >= largest / 8 ? 0 : largest / 128) << i;
  }
}

TEST(Quantise, HandlesGroupsOfOneSignAndOfZeros) {
  for (const int bits : {8, 4}) {
    EXPECT_EQ(round_trip(std::vector<float>(40), bits), std::vector<float>(40));
    EXPECT_LT(relative_error(std::vector<float>(40, 3), bits), 1e-3);
    EXPECT_LT(relative_error(std::vector<float>(40, -3), bits), 1e-3);
  }
}

TEST(Quantise, DoesNotHideABrokenWeight) {
  std::vector<float> values = normal_values(96, 1);
  values[1] = NAN;
  values[40] = INFINITY;
  for (const int bits : {8, 4}) {
    const std::vector<float> decoded = round_trip(values, bits);
    EXPECT_TRUE(std::isnan(decoded[1]) && std::isnan(decoded[40]) && std::isfinite(decoded[64]));
  }
}

TEST(Quantise, EveryCodingIsAsCloseAsItsBitsAllow) {
  const std::vector<float> values = normal_values(4001, 0.1F);
  for (const Coding& coding : coding::kAll) {
    const std::vector<float> decoded = Weight::from_values("w", 1, 4001, {.coding = coding}, values).read_floats();
    double error = 0;
    for (std::size_t i = 0; i < values.size(); ++i) error += std::pow((decoded[i] - values[i]) / 0.1, 2);
    const int bits = coding.levels == Levels::fp8 ? 6 : coding.bits;
    EXPECT_LT(std::sqrt(error / 4001), 2.0 / (1 << bits)) << to_string(coding);
  }
}

TEST(Fp8, RoundsToTheNearestAndSaturates) {
  for (int code = 0; code < 0x7e; ++code) {
    const float value = from_fp8(code);
    const float halfway = (value + from_fp8(code + 1)) / 2;
    EXPECT_EQ(to_fp8(-value), code | 0x80);
    EXPECT_EQ(to_fp8(halfway), code + code % 2);
    EXPECT_EQ(to_fp8(std::nextafter(halfway, 0.0F)), code);
  }
  EXPECT_EQ(from_fp8(1), 0x1p-9F);
  EXPECT_EQ(from_fp8(to_fp8(1e9F)), 448);
}

TEST(Coding, AGroupWithNoScaleKeepsItsOffset) {
  CodedRows rows(1, 64, coding::kQ4Offset);
  std::ranges::fill(rows.codes, 9);
  rows.set_scale_and_offset(0, 0, 0.25F);
  rows.set_scale_and_offset(1, 0.5F, 0.25F);
  std::array<float, 64> values;
  rows.decode_row(0, values.data());
  EXPECT_EQ(values.front(), -0.25F);
  EXPECT_EQ(values.back(), 4.25F);
}

TEST(Quantise, GivesARowTheSameCodesInAnyStackOrSlice) {
  const Weight weight = Weight::from_values("w", 40, 50, {.coding = coding::kQ4}, normal_values(2000, 1));
  const std::array parts{weight.slice_rows(0, 19), weight.slice_rows(19, 21)};
  EXPECT_EQ(Weight::stack(parts).read_floats(), weight.read_floats());
}

}  // namespace
}  // namespace windlass
