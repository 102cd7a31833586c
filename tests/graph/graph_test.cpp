#include <gmock/gmock.h>

#include <cmath>

#include "graph/attributes.h"
#include "graph/memory_plan.h"
#include "tests/graph/support.h"

namespace windlass {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(DType, EveryHalfSurvivesARoundTrip) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const auto half = static_cast<std::uint16_t>(bits);
    ASSERT_TRUE(std::isnan(from_f16(half)) || to_f16(from_f16(half)) == half) << bits;
    ASSERT_TRUE(std::isnan(from_bf16(half)) || to_bf16(from_bf16(half)) == half) << bits;
  }
}

TEST(DType, NarrowingRoundsTiesToEvenAndOverflows) {
  EXPECT_EQ(round_to(DType::f16, 2049), 2048);
  EXPECT_EQ(round_to(DType::f16, 2051), 2052);
  EXPECT_EQ(round_to(DType::f16, 0x3p-25F), 0x1p-23F);
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_TRUE(std::isinf(round_to(DType::f16, 65520)));
  EXPECT_EQ(round_to(DType::bf16, 257), 256);
  EXPECT_EQ(round_to(DType::bf16, 259), 260);
  EXPECT_TRUE(std::isnan(round_to(DType::f16, std::nanf(""))));
}

TEST(Weight, SlicesAndStacksReadThroughTheEncoding) {
  const Weight a = Weight::from_values("a", 2, 2, {DType::bf16}, {1, 2, 3, 257});
  const Weight b = Weight::from_values("b", 2, 2, {DType::bf16}, {5, 6, 7, 8});
  const Weight both = Weight::stack(std::array{a, b});
  EXPECT_THAT(both.slice_rows(1, 2).read_floats(), ElementsAre(3, 256, 5, 6));
  EXPECT_EQ(both.slice_rows(2, 2), b);
  EXPECT_THROW(both.slice_rows(3, 2), GraphError);
}

TEST(Build, AnErrorNamesTheOpAndTheSizes) {
  const Value x = input("x", {DType::f32, {Symbol::tokens, 6}});
  EXPECT_THAT([&] { x + input("y", {DType::f32, {5}}); },
              ThrowsMessage<GraphError>(HasSubstr("Add(f32[tokens, 6], f32[5])")));
  EXPECT_THAT([&] { reshape(x, {Symbol::rows, 6}); }, ThrowsMessage<GraphError>(HasSubstr("[rows, 6]")));
}

TEST(Build, FlattenedPositionsAreRefused) {
  const op::RopeTables tables{{1, 1, 1}, {0, 1, 2}};
  EXPECT_NO_THROW(rope_tables(tables, input("p", {DType::i32, {3, Symbol::tokens}})));
  EXPECT_THROW(rope_tables(tables, input("p", {DType::i32, {Dim(Symbol::tokens, 3)}})), GraphError);
  EXPECT_THROW(rope_tables(tables, input("p", {DType::i32, {1, Dim(Symbol::tokens, 3)}})), GraphError);
}

TEST(Attributes, EachTakesPartInEqualityAndDumps) {
  const Weight ones = Weight::from_values("ones", 1, 1, {}, {1});
  const op::Linear base{.weight = ones, .rope = op::Rope{}, .sections = {{1}}};
  const std::vector<std::function<void(op::Linear&)>> changes{
      [](auto& op) { op.weight = Weight::from_values("twos", 1, 1, {}, {2}); },
      [](auto& op) { op.precision = DType::f16; },
      [&](auto& op) { op.norm = op::Norm{.gain = ones}; },
      [](auto& op) { op.scale = 8; },
      [&](auto& op) { op.bias = ones; },
      [](auto& op) { op.activation = Activation::silu; },
      [](auto& op) { op.gated = true; },
      [](auto& op) { op.rope->pairing = Pairing::interleaved; },
      [](auto& op) { op.head_size = 64; },
      [](auto& op) { op.sections[0].cache = op::CacheWrite{}; },
      [](auto& op) { op.gate_limit = 7; }};
  ASSERT_EQ(changes.size(), op::Linear::kFields.size());

  const auto node_of = [](const op::Linear& op) { return std::make_shared<const Node>(Node{op, {}, {TensorType{}}}); };
  const auto dump_of = [&](const op::Linear& op) { return to_text(Graph("one", {{"y", {node_of(op)}}})); };
  EXPECT_TRUE(*node_of(base) == *node_of(base));
  for (std::size_t i = 0; i < changes.size(); ++i) {
    op::Linear changed = base;
    changes[i](changed);
    EXPECT_FALSE(*node_of(changed) == *node_of(base)) << op::Linear::kFields[i];
    EXPECT_NE(dump_of(changed), dump_of(base)) << op::Linear::kFields[i];
  }
}

using Canonicalise = PassTest;

TEST_F(Canonicalise, MergesOnlyNodesWithEqualAttributes) {
  const Value x = trial.floats({tokens, 4});
  const Graph graph = optimised({silu(x) + silu(x) + activate(x, Activation::gelu)}).graph;
  EXPECT_EQ(count_of<op::Activate>(graph), 2);
}

TEST(MemoryPlan, ValuesThatLiveTogetherNeverOverlap) {
  std::mt19937 random(3);
  std::vector<Value> values{input("x", {DType::f32, {Symbol::tokens, 64}})};
  const auto recent = [&] { return values[values.size() - 1 - random() % std::min<std::size_t>(values.size(), 6)]; };
  for (int i = 0; i < 200; ++i) {
    const Value wide = concat(std::vector(1 + random() % 4, recent()), -1);
    values.push_back(flatten(split_heads(slice(wide, -1, 0, 64), 8), 1) + values.back());
  }
  const Graph graph("chain", {{"early", values[3]}, {"last", values.back()}});
  Extents bounds;
  bounds[Symbol::tokens] = 16;
  const MemoryPlan plan = plan_memory(graph, bounds);

  std::vector<Value> holder(plan.arena_bytes / kArenaAlignment);
  const auto blocks_of = [&](const Value& value) {
    const Placement& place = plan[value];
    return std::span(holder).subspan(place.offset / kArenaAlignment,
                                     place.kind == Placement::Kind::arena ? place.bytes / kArenaAlignment : 0);
  };
  const auto is_intact = [&](const Value& value) {
    return std::ranges::all_of(blocks_of(value), [&](const Value& held) { return held == plan[value].owner; });
  };
  for (const NodePtr& node : graph.nodes()) {
    if (!node->as<op::Reshape>()) std::ranges::fill(blocks_of({node}), Value{node});
    for (const Value& read : node->inputs) ASSERT_TRUE(is_intact(read));
  }
  EXPECT_TRUE(is_intact(values[3]));
  EXPECT_LE(plan.arena_bytes, 24 * values[0].type().bytes(bounds)) << "memory is reused";
}

}  // namespace
}  // namespace windlass
