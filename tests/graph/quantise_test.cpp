#include <gtest/gtest.h>

#include <cmath>
#include <random>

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
  return Weight::from_values("w", 1, std::ssize(values), {.bits = bits}, values).read_floats();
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

TEST(Quantise, GivesARowTheSameCodesInAnyStackOrSlice) {
  const Weight weight = Weight::from_values("w", 40, 50, {.bits = 4}, normal_values(2000, 1));
  const std::array parts{weight.slice_rows(0, 19), weight.slice_rows(19, 21)};
  EXPECT_EQ(Weight::stack(parts).read_floats(), weight.read_floats());
}

}  // namespace
}  // namespace windlass
