#include <cmath>
#include <cstring>

#include "tests/graph/support.h"

namespace windlass {
namespace {

class LinearPasses : public PassTest {
 protected:
  Value project(const Value& x, std::int64_t width, DType precision) {
    return linear(x, trial.matrix(width, x.type().width(), precision), precision) +
           parameter(trial.vector(width, DType::f32));
  }

  Value decoder_layer(DType precision) {
    using Indices = std::vector<std::int32_t>;
    trial.allocate_cache({1, 1, 8, precision}, 1);
    const Value slots = trial.integers({tokens}, Indices{0, 1, 2, 3, 4});
    const Angles angles = rope_tables({{1, 0.3F, 0.1F, 0.03F}, {0, 0, 0, 0}}, unsqueeze(slots, 0));
    const auto norm = [&](const Value& x) { return rms_norm(x, trial.vector(16, DType::f32, 1), 1e-6F); };

    Value x = trial.floats({tokens, 16});
    const Value h = norm(x);
    const auto heads = [&](int count) { return split_heads(project(h, 8 * count, precision), 8); };
    const Value seen = paged_attention({.scale = 0.3F, .precision = precision}, rope(heads(2), angles),
                                       cache_write({0, CachePart::keys}, rope(heads(1), angles), slots),
                                       cache_write({0, CachePart::values}, heads(1), slots),
                                       trial.integers({1, 4}, Indices{0, 5, 0, 0}), trial.integers({1}, Indices{0}));
    x = x + project(flatten(seen, 1), 16, precision);
    const Value m = norm(x);
    return x + project(silu(project(m, 24, precision)) * project(m, 24, precision), 16, precision);
  }

  static std::string work_of(const Graph& graph) {
    std::string names;
    for (const NodePtr& node : graph.nodes()) {
      if (!node->inputs.empty() && !node->as<op::Reshape>()) names += std::string(name_of(node->op)) + " ";
    }
    return names;
  }

  float first_result(const Graph& graph) {
    float result = 0;
    std::memcpy(&result, trial.run({graph.outputs().front()}).first[0].data(), sizeof result);
    return result;
  }

  // An f16 product of 100,000, a bias Add declared f32, and a reader that multiplies in f32.
  Graph overflowing_graph() {
    const Value product = linear(constant({250, 250}, {1, 2}, DType::f16),
                                 Weight::from_values("w", 1, 2, {DType::f16}, {200, 200}), DType::f16, DType::f16);
    const Value biased = add(product, parameter(Weight::from_values("b", 1, 1, {DType::f16}, {32})), DType::f32);
    return {"overflow", {{"y", linear(biased, Weight::from_values("next", 1, 1, {DType::f32}, {0.5F}), DType::f32)}}};
  }
};

TEST_F(LinearPasses, ALayerBecomesFourProductsAndAttention) {
  for (const DType precision : conformance::kFloatTypes) {
    const OptimisedGraph result = optimised({decoder_layer(precision)}, {}, precision);
    EXPECT_EQ(work_of(result.graph), "RopeTables Linear PagedAttention Linear Linear Linear ");
    EXPECT_EQ(report_of(result, "scale_activations").rewrites, precision == DType::f16 ? 7 : 0);
  }
}

TEST_F(LinearPasses, OnlyTheResidualStreamStaysWide) {
  const OptimisedGraph result = optimised({decoder_layer(DType::bf16)}, {}, DType::bf16);
  for (const NodePtr& node : result.graph.nodes()) {
    if (!node->as<op::Linear>() && !node->as<op::PagedAttention>()) continue;
    const bool residual = node->as<op::Linear>() && node->inputs[op::Linear::kResidual];
    EXPECT_EQ(node->outputs.front().dtype, residual ? DType::f32 : DType::bf16);
  }
}

TEST_F(LinearPasses, AnswersStayTheSameWithAnyPassDisabled) {
  const Value layer = decoder_layer(DType::f32);
  for (const std::string& pass : pass_names()) {
    const OptimisedGraph result = optimised({layer}, {.disabled = {pass}});
    EXPECT_FALSE(report_of(result, pass).enabled);
    EXPECT_EQ(report_of(result, pass).rewrites, 0);
  }
  EXPECT_THROW(optimised({layer}, {.disabled = {"fuse_ropes"}}), GraphError);
}

TEST_F(LinearPasses, ABackEndThatDeclinesEveryFusionGetsPrimitives) {
  backend.declines = [](const Node& node) {
    const auto* fused = node.as<op::Linear>();
    return node.as<op::Rope>() ||
           (fused && (fused->norm || fused->activation != Activation::none || fused->sections.size() > 1 ||
                      std::ranges::count(node.inputs, Value{}) < 4));
  };
  const OptimisedGraph result = optimised({decoder_layer(DType::f32)});
  EXPECT_EQ(count_of<op::Linear>(result.graph), 7);
  EXPECT_EQ(count_of<op::Norm>(result.graph), 2);
  EXPECT_EQ(count_of<op::CacheWrite>(result.graph), 2);
}

TEST_F(LinearPasses, AProductWithOtherReadersIsComputedOnce) {
  const Value x = trial.floats({tokens, 16});
  const Value product = linear(x, trial.matrix(16, 16, DType::f32), DType::f32);
  const OptimisedGraph result =
      optimised({silu(product), product + x, product + parameter(trial.vector(16, DType::f32))});
  EXPECT_EQ(count_of<op::Linear>(result.graph), 1);
  EXPECT_EQ(report_of(result, "fold_activation").declined.at("the product has other readers"), 1);
}

TEST_F(LinearPasses, SiblingsMergeOnlyWithTheirLike) {
  const Value x = trial.floats({tokens, 16});
  const auto sibling = [&](DType stored) { return linear(x, trial.matrix(8, 16, stored), DType::f32); };
  const OptimisedGraph result =
      optimised({sibling(DType::f32), sibling(DType::bf16), sibling(DType::f32), sibling(DType::bf16)});
  EXPECT_EQ(count_of<op::Linear>(result.graph), 2);
}

TEST_F(LinearPasses, ScalingRestoresInTheTypeOfTheBiasAdd) {
  PassOptions only_scaling{.disabled = pass_names()};
  std::erase(only_scaling.disabled, "scale_activations");
  for (const PassOptions& options : {PassOptions{}, only_scaling}) {
    const OptimisedGraph result = optimise(overflowing_graph(), backend, options);
    EXPECT_EQ(report_of(result, "scale_activations").rewrites, 1);
    const Value& restored = result.graph.outputs().front().value.node->inputs.front();
    EXPECT_EQ(restored.dtype(), DType::f32);
    ASSERT_NE(restored.node->as<op::Linear>(), nullptr);
    EXPECT_EQ(restored.node->as<op::Linear>()->scale, 8);
    EXPECT_EQ(first_result(result.graph), 50016);
  }
}

TEST_F(LinearPasses, WithoutScalingTheSameGraphOverflows) {
  EXPECT_TRUE(
      std::isinf(first_result(optimise(overflowing_graph(), backend, {.disabled = {"scale_activations"}}).graph)));
}

}  // namespace
}  // namespace windlass
