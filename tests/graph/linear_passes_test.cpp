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

  struct LayerKind {
    bool head_norms = false;
    bool norms_after = false;
    int pairs = 4;
    bool gated = false;
    float scalar = 1;
  };

  Value decoder_layer(DType precision) { return decoder_layer(precision, {}); }

  Value decoder_layer(DType precision, const LayerKind& kind) {
    using Indices = std::vector<std::int32_t>;
    constexpr std::array kFrequencies{1.0F, 0.3F, 0.1F, 0.03F};
    trial.allocate_cache(CacheShape{1, 1, 8, precision}, 1);
    const Value slots = trial.integers({tokens}, Indices{0, 1, 2, 3, 4});
    const Angles angles = rope_tables(
        {{kFrequencies.begin(), kFrequencies.begin() + kind.pairs}, std::vector<int>(kind.pairs)}, unsqueeze(slots, 0));
    const auto norm = [&](const Value& x) { return rms_norm(x, trial.vector(x.type().width(), DType::f32, 1), 1e-6F); };
    const auto after = [&](const Value& x) { return kind.norms_after ? norm(x) : x; };

    Value x = trial.floats({tokens, 16});
    const Value h = norm(x);
    const auto heads = [&](int count) { return split_heads(project(h, 8 * count, precision), 8); };
    const auto turned = [&](int count) { return rope(kind.head_norms ? norm(heads(count)) : heads(count), angles); };
    Value seen = paged_attention({.scale = 0.3F, .precision = precision}, turned(2),
                                 cache_write({0, CachePart::keys}, turned(1), slots),
                                 cache_write({0, CachePart::values}, heads(1), slots),
                                 trial.integers({1, 4}, Indices{0, 5, 0, 0}), trial.integers({1}, Indices{0}));
    if (kind.gated) seen = seen * activate(heads(2), Activation::sigmoid);
    x = x + after(project(flatten(seen, 1), 16, precision));
    const Value m = norm(x);
    x = x + after(project(silu(project(m, 24, precision)) * project(m, 24, precision), 16, precision));
    return kind.scalar == 1 ? x : x * scalar(kind.scalar);
  }

  struct Mixture {
    Value x;
    Value routed;
    Value shared;
  };

  Mixture mixture(DType precision) {
    const Value x = trial.floats({tokens, 16});
    const Value h = rms_norm(x, trial.vector(16, DType::f32, 1), 1e-6F);
    const Routing routing = route({.top_k = 2}, linear(h, trial.matrix(4, 16, precision), precision));
    const auto experts = [&](const Value& from, std::int64_t width) {
      return expert_linear(from, routing.choices, trial.matrix(4 * width, from.type().width(), precision), 4,
                           precision);
    };
    const Value y = experts(silu(experts(h, 24)) * experts(h, 24), 16);
    return {x, expert_sum({precision == DType::bf16 ? precision : DType::f32}, y, routing.weights),
            project(silu(project(h, 24, precision)) * project(h, 24, precision), 16, precision)};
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

TEST_F(LinearPasses, HeadNormsAndPartialRopeLeaveFourProductsAndAttention) {
  for (const DType precision : conformance::kFloatTypes) {
    for (const LayerKind& kind : {LayerKind{.head_norms = true}, {.pairs = 2}, {.head_norms = true, .pairs = 2}}) {
      const OptimisedGraph result = optimised({decoder_layer(precision, kind)}, {}, precision);
      EXPECT_EQ(work_of(result.graph), "RopeTables Linear PagedAttention Linear Linear Linear ");
      EXPECT_EQ(report_of(result, "fold_head_norm").rewrites, kind.head_norms ? 2 : 0);
    }
  }
}

TEST_F(LinearPasses, RopeOnOtherHeadsThanTheNormsStaysOutside) {
  const Value heads = split_heads(project(trial.floats({tokens, 16}), 16, DType::f32), 8);
  const Value normalised = rms_norm(heads, trial.vector(8, DType::f32, 1), 1e-6F);
  const Angles angles{trial.floats({tokens, 2}), trial.floats({tokens, 2})};
  EXPECT_EQ(work_of(optimised({rope(split_heads(flatten(normalised, 1), 4), angles)}).graph), "Linear Rope ");
}

TEST_F(LinearPasses, ANormAfterASublayerTakesTheResidual) {
  EXPECT_EQ(work_of(optimised({decoder_layer(DType::f32, {.norms_after = true})}).graph),
            "RopeTables Linear PagedAttention Linear Norm Linear Linear Norm ");
}

TEST_F(LinearPasses, AttentionTakesItsGateFromAFourthSection) {
  for (const DType precision : conformance::kFloatTypes) {
    EXPECT_EQ(work_of(optimised({decoder_layer(precision, {.head_norms = true, .gated = true})}, {}, precision).graph),
              "RopeTables Linear PagedAttention Linear Linear Linear ");
  }
}

TEST_F(LinearPasses, AGateThatAttentionDeclinesStaysOutside) {
  backend.declines = [](const Node& node) {
    return node.as<op::PagedAttention>() && node.inputs[op::PagedAttention::kGate];
  };
  const OptimisedGraph result = optimised({decoder_layer(DType::f32, {.gated = true})});
  EXPECT_EQ(count_of<op::Multiply>(result.graph), 1);
}

TEST_F(LinearPasses, ALayersScalarJoinsItsLastNorm) {
  EXPECT_EQ(work_of(optimised({decoder_layer(DType::f32, {.norms_after = true, .scalar = 0.4F})}).graph),
            "RopeTables Linear PagedAttention Linear Norm Linear Linear Norm ");
}

TEST_F(LinearPasses, AProductTakesAFactorOfAnyShapeBeforeItsResidual) {
  const Value x = trial.floats({tokens, 16});
  for (const Value& factor : {scalar(30), trial.floats({16}), trial.floats({tokens, 1}), trial.floats({tokens, 16})}) {
    const auto capped = [&] { return activate(project(x, 16, DType::f32), Activation::tanh); };
    EXPECT_EQ(work_of(optimised({x + factor * capped()}).graph), "Linear ");
    EXPECT_EQ(work_of(optimised({(x + capped()) * factor}).graph), "Linear Multiply ");
  }
}

TEST_F(LinearPasses, OnlyAGateAndPartnerWithOneLimitBecomeALimitedProduct) {
  const Value x = trial.floats({tokens, 16}, DType::f32, 3);
  const Value choices = route({.top_k = 2}, trial.floats({tokens, 4})).choices;
  const auto experts = [&] {
    return expert_linear(x, choices, trial.matrix(4 * 24, 16, DType::f32), 4, DType::f32,
                         trial.vector(4 * 24, DType::f32));
  };
  const auto work = [&](op::Clamp gate, op::Clamp partner, float shift) {
    const Value activated = activate(clamp(experts(), gate), Activation::quick_gelu);
    return work_of(optimised({(clamp(experts(), partner) + scalar(shift)) * activated}).graph);
  };
  const std::string fused = "Route ExpertLinear ";
  EXPECT_EQ(work({.high = 2}, {-2, 2}, 1), fused);
  EXPECT_NE(work({-2, 2}, {-2, 2}, 1), fused);
  EXPECT_NE(work({.high = 2}, {-1, 2}, 1), fused);
  EXPECT_NE(work({.high = 1}, {-2, 2}, 1), fused);
  EXPECT_NE(work({.high = 2}, {-2, 2}, 2), fused);
}

TEST_F(LinearPasses, ExpertsScalesJoinTheRouteUnlessItsBareWeightsAreRead) {
  const Routing routing = route({.top_k = 2}, trial.floats({tokens, 4}));
  const Value choices = reshape(routing.choices, {Dim{Symbol::tokens, 2}});
  const Value scales = gather(parameter(trial.vector(4, DType::f32, 1)), choices, 0);
  const Value scaled = routing.weights * reshape(scales, routing.weights.shape());
  const Value y =
      expert_linear(trial.floats({tokens, 16}), routing.choices, trial.matrix(4 * 8, 16, DType::f32), 4, DType::f32);
  EXPECT_EQ(work_of(optimised({expert_sum({}, y, scaled)}).graph), "Route ExpertLinear ExpertSum ");
  EXPECT_EQ(work_of(optimised({scaled, routing.weights}).graph), "Route Gather Multiply ");
}

TEST_F(LinearPasses, ANormIsNoPrologueIfItHasAResidualOrAnotherReader) {
  const Value x = trial.floats({tokens, 16});
  const Value h = rms_norm(x, trial.vector(16, DType::f32, 1), 1e-6F);
  EXPECT_EQ(work_of(optimised({project(h + x, 8, DType::f32)}).graph), "Norm Linear ");
  EXPECT_EQ(work_of(optimised({project(h, 16, DType::f32) + h}).graph), "Norm Linear ");
  EXPECT_EQ(work_of(optimised({project(h, 8, DType::f32), h}).graph), "Norm Linear ");
}

TEST_F(LinearPasses, ExpertsBecomeTwoProductsAndASum) {
  for (const DType precision : conformance::kFloatTypes) {
    const auto [x, routed, shared] = mixture(precision);
    const OptimisedGraph result = optimised({x + routed}, {}, precision);
    EXPECT_EQ(work_of(result.graph), "Linear Route ExpertLinear ExpertLinear ExpertSum ");
    for (const NodePtr& node : result.graph.nodes()) {
      if (!node->as<op::ExpertLinear>()) continue;
      EXPECT_EQ(node->outputs.front().dtype, precision == DType::bf16 ? precision : DType::f32);
      EXPECT_EQ(node->as<op::ExpertLinear>()->product.scale, precision == DType::f16 ? 8 : 1);
    }
  }
}

TEST_F(LinearPasses, ASharedExpertRunsAfterTheRoutedOnesHoweverTheSumIsSpelled) {
  const auto [x, routed, shared] = mixture(DType::f32);
  for (const Value& sum :
       {x + (routed + shared), (shared + routed) + x, shared + (x + routed), (shared + x) + routed}) {
    EXPECT_EQ(work_of(optimised({sum}).graph), "Linear Route ExpertLinear ExpertLinear Linear Linear ExpertSum ");
  }
}

TEST_F(LinearPasses, ASharedNormFoldsIntoAllItsReadersOrNone) {
  backend.declines = [](const Node& node) {
    return node.as<op::ExpertLinear>() && node.as<op::ExpertLinear>()->product.norm;
  };
  const auto [x, routed, shared] = mixture(DType::f32);
  const OptimisedGraph result = optimised({x + (routed + shared)});
  EXPECT_EQ(count_of<op::Norm>(result.graph), 1);
  EXPECT_EQ(report_of(result, "fold_norm").rewrites, 0);
}

TEST_F(LinearPasses, ARouterIsNotMergedWithItsSiblings) {
  const Value x = trial.floats({tokens, 16});
  const auto sibling = [&] { return linear(x, trial.matrix(8, 16, DType::f32), DType::f32); };
  EXPECT_EQ(work_of(optimised({route({.top_k = 2}, sibling()).weights, sibling(), sibling()}).graph),
            "Linear Route Linear ");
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
  const auto [x, routed, shared] = mixture(DType::f32);
  const Value layer = decoder_layer(DType::f32, {.head_norms = true, .norms_after = true, .pairs = 2});
  for (const std::string& pass : pass_names()) {
    const OptimisedGraph result = optimised({layer, x + (routed + shared)}, {.disabled = {pass}});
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
                      std::ranges::count(node.inputs, Value{}) < op::Linear::kOperands - 1));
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
