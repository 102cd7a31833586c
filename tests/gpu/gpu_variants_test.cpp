// A GPU gets other builds of the portable kernels than a CPU does. These checks reach each kind of them.
#include <gtest/gtest.h>

#include <algorithm>

#include "gpu/opencl_backend.h"
#include "graph/conformance/conformance.h"

namespace windlass {
namespace {

class GpuVariants : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Checks, GpuVariants,
                         testing::Values("norm/bf16",  // phases in small work-groups, with and without ragged rows
                                         "linear/feed_forward/bf16", "head_norm/256/bf16", "experts/shared/bf16",
                                         "quantised/product/q4/bf16",  // coded tiles of 8 and 128 rows
                                         "quantised/product/q8/f32",
                                         "attention/fused/128/bf16",  // attention built for its types, in wide tiles
                                         "attention/long_context/bf16", "attention/segments/80/f16",
                                         "sample/"));  // work-groups of 1,024

TEST_P(GpuVariants, MatchTheReference) {
  const auto backend = make_opencl_backend({.tier = "portable", .build_ahead = false, .pose_as_gpu = true});
  const std::vector<CheckResult> results = check_conformance(*backend, GetParam());
  ASSERT_FALSE(results.empty());
  for (const CheckResult& result : results) EXPECT_TRUE(result.passed()) << result.name << ": " << result.failure;
}

// Tensor cores run the same source, with another product.
TEST(OpenCl, ChunkedRecurrenceMatchesTheReference) {
  const auto backend = make_opencl_backend({.tier = "portable", .build_ahead = false, .pose_as_gpu = true});
  std::vector<CheckResult> results;
  const std::vector<KernelTime> times =
      backend->profile([&] { results = check_conformance(*backend, "gated_delta/prompts"); });
  EXPECT_EQ(std::ranges::count(times, "advance_by_chunks", &KernelTime::name), 1);
  for (const CheckResult& result : results) EXPECT_TRUE(result.passed()) << result.name << ": " << result.failure;
}

}  // namespace
}  // namespace windlass
