#include <cstring>
#include <set>

#include "tests/graph/support.h"

namespace windlass {
namespace {

constexpr std::int64_t kEnd = std::numeric_limits<std::int32_t>::max();

// Writes RoPE in one of the ways that exporters do, making each choice at random.
class Speller {
 public:
  Speller(conformance::Trial& trial, Dim tokens) : trial_(trial), type(conformance::kFloatTypes[choose(3)]) {
    const std::vector<std::pair<Shape, Shape>> layouts{{{tokens, 3}, {tokens, 1}},
                                                       {{2, 3, tokens}, {2, 1, tokens}},
                                                       {{1, tokens, 3}, {1, tokens, 1}},
                                                       {{tokens, 3, 1}, {tokens, 1, 1}}};
    std::tie(x_axes_, table_axes_) = layouts[choose(4)];
  }

  Value spell(int form) {
    const Value x = trial_.floats(with(x_axes_, head), type);
    if (head == rotated) return joined(rotate(form, x), {});
    const auto [front, tail] = cut(x, rotated);
    return joined(rotate(form, front), tail);
  }

 private:
  conformance::Trial& trial_;
  Shape x_axes_;
  Shape table_axes_;

 public:
  DType type;
  std::int64_t rotated = 8 << choose(2);
  std::int64_t head = rotated + 6 * choose(2);
  std::int64_t table_width = rotated / 2;

 private:
  int choose(int count) { return static_cast<int>(trial_.random()() % count); }

  static Shape with(Shape shape, Dim last) {
    shape.push_back(last);
    return shape;
  }

  Value times(const Value& a, const Value& b) { return choose(2) == 0 ? a * b : b * a; }
  Value plus(const Value& a, const Value& b) { return choose(2) == 0 ? a + b : b + a; }
  Value minus(const Value& x) {
    return choose(3) == 0 ? negate(x) : times(x, constant({-1}, Shape(choose(2), 1), type));
  }

  std::pair<Value, Value> cut(const Value& x, std::int64_t at) {
    const std::int64_t width = x.type().width();
    const int way = choose(3);
    if (way == 0) return {slice(x, -1, 0, at), slice(x, -1, at, choose(2) == 0 ? kEnd : width)};
    const auto parts = way == 1 && 2 * at == width ? split(x, -1, 2) : variadic_split(x, -1, {at, width - at});
    return {parts[0], parts[1]};
  }

  Value half_table() { return trial_.floats(with(table_axes_, rotated / 2), type); }

  Value doubled(int way) {
    const Value half = half_table();
    if (way == 0) {
      std::vector<float> picks;
      for (int pair = 0; pair < rotated / 2; ++pair) picks.insert(picks.end(), 2, static_cast<float>(pair));
      return gather(half, constant(picks, {rotated}, DType::i32), -1);
    }
    const Value column = unsqueeze(half, -1);
    return flatten(way == 1 ? times(column, constant({1, 1}, {2}, type)) : broadcast(column, with(half.shape(), 2)),
                   -2);
  }

  Angles full_tables(bool interleaved) {
    const int way = choose(4);
    if (way == 3) table_width = rotated;
    const auto table = [&] {
      if (way == 3) return trial_.floats(with(table_axes_, rotated), type);
      if (interleaved) return doubled(way);
      const Value half = half_table();
      return concat({half, half}, -1);
    };
    return {table(), table()};
  }

  std::vector<Value> rotate(int form, const Value& x) {
    if (form == 0) {
      const auto [x1, x2] = cut(x, rotated / 2);
      const Value cos = half_table();
      const Value sin = half_table();
      const Value lost = choose(2) == 0 ? minus(times(x2, sin)) : times(minus(x2), sin);
      return {plus(times(x1, cos), lost), plus(times(x2, cos), times(x1, sin))};
    }
    const auto [cos, sin] = full_tables(form > 1);
    return {plus(times(x, cos), times(turned(form, x), sin))};
  }

  Value turned(int form, const Value& x) {
    if (form == 1) {
      const auto [x1, x2] = cut(x, rotated / 2);
      return concat({minus(x2), x1}, -1);
    }
    if (form == 2) {
      const Value odd = slice(x, -1, 1, kEnd, 2);
      const Value negated = choose(2) == 0 ? unsqueeze(minus(odd), -1) : minus(unsqueeze(odd, -1));
      return flatten(concat({negated, unsqueeze(slice(x, -1, 0, kEnd, 2), -1)}, -1), -2);
    }
    const auto [first, second] = cut(split_heads(x, 2), 1);
    return reshape(concat({minus(second), first}, -1), x.shape());
  }

  Value joined(std::vector<Value> parts, const Value& tail) {
    if (parts.size() == 2 && choose(2) == 0) parts = {concat(parts, -1)};
    if (tail) parts.push_back(tail);
    return parts.size() == 1 ? parts.front() : concat(parts, -1);
  }
};

class FuseRope : public PassTest {
 protected:
  void expect_unfused(const Value& value) {
    const OptimisedGraph result = optimised({value});
    EXPECT_EQ(count_of<op::Rope>(result.graph), 0) << to_text(result.graph);
    EXPECT_EQ(report_of(result, "fuse_rope").rewrites, 0);
    for (const auto& [reason, count] : report_of(result, "fuse_rope").declined) reasons.insert(reason);
  }

  Value combine(const Value& turned) { return x * cos + turned * sin; }
  Value pairs(const Value& first, const Value& second) {
    return flatten(concat({unsqueeze(first, -1), unsqueeze(second, -1)}, -1), -2);
  }

  Value x = trial.floats({tokens, 2, 8});
  Value other = trial.floats({tokens, 2, 8});
  Value cos = trial.floats({tokens, 1, 8});
  Value sin = trial.floats({tokens, 1, 8});
  Value half = trial.floats({tokens, 1, 4});
  Value x1 = slice(x, -1, 0, 4);
  Value x2 = slice(x, -1, 4, kEnd);
  Value even = slice(x, -1, 0, kEnd, 2);
  Value odd = slice(x, -1, 1, kEnd, 2);
  std::set<std::string> reasons;
};

TEST_F(FuseRope, EverySpellingFusesAndComputesTheSame) {
  for (int i = 0; i < 400; ++i) {
    Speller speller(trial, tokens);
    const Value spelled = speller.spell(i % 4);
    const OptimisedGraph result = optimised({spelled});
    SCOPED_TRACE(to_text(Graph("spelled", {{"x", spelled}})) + "became\n" + to_text(result.graph));
    EXPECT_EQ(report_of(result, "fuse_rope").rewrites, 1);
    ASSERT_EQ(result.graph.nodes().size(), 4U) << "x, two tables and Rope";
    const auto* fused = result.graph.nodes().back()->as<op::Rope>();
    ASSERT_NE(fused, nullptr);
    EXPECT_EQ(fused->pairing, i % 4 < 2 ? Pairing::rotate_half : Pairing::interleaved);
    EXPECT_EQ(fused->rotated_width, speller.rotated);
    EXPECT_EQ(fused->table_width, speller.table_width);
  }
}

TEST_F(FuseRope, TurnsPairsAsTheFormulaSays) {
  const Angles angles = rope_tables({{1, 0.01F}, {0, 0}}, constant({1}, {1, 1}, DType::i32));
  const Value head = constant({1, 2, 3, 4}, {1, 4});
  const std::map<Pairing, std::array<float, 4>> expected{{Pairing::rotate_half, {-1.9841F, 1.9599F, 2.4624F, 4.0198F}},
                                                         {Pairing::interleaved, {-1.1426F, 1.9221F, 2.9599F, 4.0298F}}};
  for (const auto& [pairing, values] : expected) {
    std::array<float, 4> got{};
    std::memcpy(got.data(),
                trial.run({{"y", fused_rope({pairing, 4, 2}, head, angles.cos, angles.sin)}}).first[0].data(),
                sizeof got);
    for (int i = 0; i < 4; ++i) EXPECT_NEAR(got[i], values[i], 1e-4);
  }
}

TEST_F(FuseRope, TablesWidenedOnceBetweenTransposesServeEveryLayer) {
  const auto widen = [&] {
    const Value moved = unsqueeze(transpose(trial.floats({1, tokens, 4}), {1, 0, 2}), -1);
    return unsqueeze(flatten(moved * constant({1, 1}, {2}), -2), 1);
  };
  cos = widen();
  sin = widen();
  const auto layer = [&](const Value& q) {
    return q * cos + pairs(-slice(q, -1, 1, kEnd, 2), slice(q, -1, 0, kEnd, 2)) * sin;
  };
  const OptimisedGraph result = optimised({layer(layer(trial.floats({tokens, 2, 1, 8}))), cos});
  EXPECT_EQ(report_of(result, "fuse_rope").rewrites, 2);
  EXPECT_EQ(result.graph.outputs().front().value.node->as<op::Rope>()->table_width, 4);
}

TEST_F(FuseRope, NearMissesOfRotateHalfStayUnfusedAndRight) {
  ASSERT_EQ(count_of<op::Rope>(optimised({combine(concat({-x2, x1}, -1))}).graph), 1);
  expect_unfused(other * cos + concat({-x2, x1}, -1) * sin);
  expect_unfused(combine(concat({-x2, slice(other, -1, 0, 4)}, -1)));
  expect_unfused(combine(concat({x1, -x2}, -1)));
  expect_unfused(combine(concat({-x1, x2}, -1)));
  expect_unfused(combine(concat({-slice(x, 1, 1, 2), slice(x, 1, 0, 1)}, 1)));
  expect_unfused(combine(concat({x2 * scalar(-2), x1}, -1)));
  expect_unfused(combine(concat({-slice(x, -1, 3, kEnd), slice(x, -1, 0, 3)}, -1)));
  expect_unfused(combine(concat({-odd, even}, -1)));
  EXPECT_EQ(reasons, (std::set<std::string>{"the cosine product does not involve the rotated tensor",
                                            "the cuts do not give each pair's members, the second one negated",
                                            "the first part of the rotation is not negated",
                                            "the halves are not joined along the channels",
                                            "the halves come from different tensors"}));
}

TEST_F(FuseRope, NearMissesOfHalfTablesStayUnfusedAndRight) {
  const Value s = trial.floats(half.shape());
  ASSERT_EQ(count_of<op::Rope>(optimised({concat({x1 * half - x2 * s, x2 * half + x1 * s}, -1)}).graph), 1);
  expect_unfused(concat({x1 * half + x2 * s, x2 * half - x1 * s}, -1));
  expect_unfused(concat({x1 * half - x2 * s, x2 * s + x1 * half}, -1));
  expect_unfused(concat({x1 * half - x2 * s, x2 * half + x1 * s}, 1));
  expect_unfused(concat({even * half - odd * s, odd * half + even * s}, -1));
}

TEST_F(FuseRope, NearMissesOfInterleavedStayUnfusedAndRight) {
  ASSERT_EQ(count_of<op::Rope>(optimised({combine(pairs(-odd, even))}).graph), 1);
  expect_unfused(combine(pairs(-even, odd)));
  expect_unfused(combine(pairs(even, -odd)));
  expect_unfused(combine(pairs(-x2, x1)));
  expect_unfused(combine(pairs(-slice(x, -1, 1, 5), even)));
  cos = gather(half, constant({0, 1, 2, 3, 0, 1, 2, 3}, {8}, DType::i32), -1);
  expect_unfused(combine(pairs(-odd, even)));
  cos = flatten(unsqueeze(half, -1) * constant({1, 2}, {2}), -2);
  expect_unfused(combine(pairs(-odd, even)));
  EXPECT_TRUE(reasons.contains("the tables are widened, but not by doubling each value"));
}

TEST_F(FuseRope, KeepsPrimitivesWhereTheBackEndDeclinesALayoutOrType) {
  backend.declines = [](const Node& node) {
    return node.as<op::Rope>() && (node.outputs[0].rank() == 4 || node.outputs[0].dtype == DType::f16);
  };
  const auto spelled = [&](const Shape& shape, DType type) {
    const auto table = [&] { return trial.floats({8}, type); };
    const Value q = trial.floats(shape, type);
    const auto halves = split(q, -1, 2);
    return q * table() + concat({-halves[1], halves[0]}, -1) * table();
  };
  const OptimisedGraph result = optimised({spelled({tokens, 2, 8}, DType::f32), spelled({tokens, 2, 8}, DType::f16),
                                           spelled({1, 2, tokens, 8}, DType::f32)});
  EXPECT_EQ(count_of<op::Rope>(result.graph), 1);
  EXPECT_EQ(report_of(result, "fuse_rope").declined,
            (std::map<std::string, int>{{"the back end does not run this Rope on f16[tokens, 2, 8]", 1},
                                        {"the back end does not run this Rope on f32[1, 2, tokens, 8]", 1}}));
}

}  // namespace
}  // namespace windlass
