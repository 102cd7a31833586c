#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "ops/instruction_sets.h"

namespace windlass::cpu {
namespace {

TEST(Gelu, IsAsCloseAsRoundingAllowsAtEverySize) {
  std::vector<float> x{1e-20F, -1e-20F, 1e6F, -1e6F, 3e38F, -3e38F};
  for (int step = -20000; step <= 20000; ++step) x.push_back(static_cast<float>(step) / 1000);
  for (const InstructionSet& set : usable_instruction_sets()) {
    std::vector<float> y(x.size());
    set.kernels->activate(Activation::gelu, x.data(), y.data(), std::ssize(x));
    for (std::size_t index = 0; index < x.size(); ++index) {
      const double exact = x[index] * (std::erfc(-x[index] / std::numbers::sqrt2) / 2);
      ASSERT_NEAR(y[index], exact, 2e-7 + 2e-7 * std::abs(exact)) << set.name << " at " << x[index];
    }
    const float nan = NAN;
    set.kernels->activate(Activation::gelu, &nan, y.data(), 1);
    EXPECT_TRUE(std::isnan(y.front())) << set.name;
  }
}

}  // namespace
}  // namespace windlass::cpu
