#include "graph/conformance/conformance.h"

#include <gtest/gtest.h>

#include "gpu/opencl_backend.h"

namespace windlass {
namespace {

TEST(OpenCl, EveryTierMatchesTheReference) {
  for (const std::string& tier : opencl_tiers(0)) {
    const auto backend = make_opencl_backend({.tier = tier, .build_ahead = false});
    const std::vector<CheckResult> results = check_conformance(*backend);
    ASSERT_FALSE(results.empty());
    for (const CheckResult& result : results) {
      EXPECT_TRUE(result.passed()) << tier << " " << result.name << ": " << result.failure;
    }
  }
}

}  // namespace
}  // namespace windlass
