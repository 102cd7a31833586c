#include "graph/conformance/conformance.h"

#include <gtest/gtest.h>

#include "graph/build.h"
#include "tests/graph/support.h"

namespace windlass {
namespace {

TEST(Conformance, PassesTheReferenceBackEnd) {
  const auto results = check_conformance(*make_reference_backend());
  ASSERT_GT(results.size(), 60U);
  for (const CheckResult& result : results) EXPECT_TRUE(result.passed()) << result.name << ": " << result.failure;
}

TEST(Conformance, FailsABackEndThatIsOneInAThousandOff) {
  AlteredBackend backend;
  backend.alter = [](const Graph& graph) {
    std::vector<Output> outputs(graph.outputs().begin(), graph.outputs().end());
    outputs.front().value = outputs.front().value * scalar(1.001F);
    return Graph(graph.name(), outputs);
  };
  const auto results = check_conformance(backend, "linear/product/f32");
  ASSERT_EQ(results.size(), 1U);
  EXPECT_TRUE(results.front().failed());
}

TEST(Conformance, SkipsACheckOfWhichAnyPartIsDeclined) {
  AlteredBackend backend;
  backend.declines = [](const Node& node) { return node.as<op::Linear>() && node.as<op::Linear>()->gated; };
  const auto results = check_conformance(backend, "linear/feed_forward/f32");
  ASSERT_EQ(results.size(), 1U);
  EXPECT_TRUE(results.front().skipped());
  EXPECT_FALSE(results.front().passed());
  EXPECT_EQ(results.front().declined, "Linear");
}

}  // namespace
}  // namespace windlass
