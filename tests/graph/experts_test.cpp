// The reference back end decides what kernels compute, so here it is held to sums worked out by hand.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "tests/graph/support.h"

namespace windlass {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

class Reference : public PassTest {
 protected:
  template <class T = float>
  std::vector<T> computed(const Value& value) {
    const std::vector<std::byte> bytes = trial.run({{"y", value}}).second.front();
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  static auto is_near(const std::vector<float>& values) { return Pointwise(FloatNear(1e-6F), values); }
  static Weight column(const std::vector<float>& values) {
    return Weight::from_values("w", std::ssize(values), 1, {}, values);
  }
};

TEST_F(Reference, SoftmaxRoutesBestFirstAndTiesToTheLowerIndex) {
  const Value logits = constant({0, std::log(2.0F), std::log(5.0F), std::log(2.0F)}, {1, 4});
  const Routing plain = route({.top_k = 2}, logits);
  EXPECT_THAT(computed<int>(plain.choices), ElementsAre(2, 1));
  EXPECT_THAT(computed(plain.weights), is_near({0.5F, 0.2F}));
  EXPECT_THAT(computed(route({.top_k = 2, .normalise = true, .scale = 1.4F}, logits).weights), is_near({1, 0.4F}));
}

TEST_F(Reference, ABiasChangesTheChoiceAndNotTheWeights) {
  const Routing routing = route({.top_k = 2, .scoring = Scoring::sigmoid, .bias = column({0, 0, 1})},
                                constant({std::log(3.0F), 0, -std::log(3.0F)}, {1, 3}));
  EXPECT_THAT(computed<int>(routing.choices), ElementsAre(2, 0));
  EXPECT_THAT(computed(routing.weights), is_near({0.25F, 0.75F}));
}

TEST_F(Reference, NanLogitsStillChooseDistinctExperts) {
  EXPECT_THAT(computed<int>(route({.top_k = 2}, constant({NAN, NAN, NAN, NAN, NAN, 1}, {2, 3})).choices),
              ElementsAre(0, 1, 2, 0));
}

TEST_F(Reference, EachChoiceMultipliesItsOwnExpert) {
  const Value choices = trial.integers({2, 2}, std::vector<std::int32_t>{2, 0, 1, 2});
  const Value x = constant({1, 10}, {2, 1});
  const Value inner = expert_linear(x, choices, column({2, 3, 5}), 3, DType::f32);
  EXPECT_THAT(computed(inner), ElementsAre(5, 2, 30, 50));
  EXPECT_THAT(computed(expert_linear(inner, choices, column({2, 3, 5}), 3, DType::f32)), ElementsAre(25, 4, 90, 250));
  EXPECT_THAT(computed(fused_expert_linear({3, {.weight = column({2, 3, 5, 7, 11, 13}), .gated = true}}, x, choices)),
              ElementsAre(65, 14, 3300, 6500));
}

TEST_F(Reference, TheSumRoundsItsTermsAndAddsTheResidual) {
  EXPECT_THAT(computed(expert_sum({DType::bf16}, constant({257, 4, 8, 16}, {4, 1}), constant({1, 0.5F, 2, 3}, {2, 2}),
                                  constant({0.25F, 1}, {2, 1}))),
              ElementsAre(258.25F, 65));
}

TEST_F(Reference, ANormAddsItsResidualLast) {
  EXPECT_THAT(computed(fused_norm({.gain = column({2, 3})}, constant({4, -4}, {1, 2}), constant({10, 20}, {1, 2}))),
              is_near({12, 17}));
}

TEST_F(Reference, AHeadNormComesAfterTheBiasAndBeforeRope) {
  const op::Linear op{.weight = column({1, 2, 3, -5}),
                      .bias = column({1, 0, 2, 0}),
                      .rope = op::Rope{Pairing::rotate_half, 2, 1},
                      .head_size = 2,
                      .sections = {{.width = 4, .rotated = true, .head_norm = op::Norm{.gain = column({2, 3})}}}};
  const Angles quarter_turn{constant({0}, {1, 1}), constant({1}, {1, 1})};
  EXPECT_THAT(computed(fused_linear(op, {.x = constant({1}, {1, 1}), .angles = quarter_turn}).front()),
              is_near({-3, 2, 3, 2}));
}

TEST_F(Reference, ASharedExpertIsChosenLastByItsOwnSigmoid) {
  const Routing routing = route_with_shared({.top_k = 1, .normalise = true}, constant({0, 1, 0}, {1, 3}),
                                            constant({std::log(3.0F)}, {1, 1}));
  EXPECT_THAT(computed<int>(routing.choices), ElementsAre(1, 3));
  EXPECT_THAT(computed(routing.weights), is_near({1, 0.75F}));
}

class SharedExpert : public PassTest {
 protected:
  int linears_left(std::int64_t shared_width) {
    constexpr int kExperts = 4;
    const Value x = trial.floats({tokens, 16});
    const auto dense = [&](const Value& input, std::int64_t rows) {
      return linear(input, trial.matrix(rows, input.type().width(), DType::f32), DType::f32);
    };
    const Routing routing = route({.top_k = 2, .normalise = true}, dense(x, kExperts));
    const auto routed = [&](const Value& input, std::int64_t rows) {
      const Weight weight = trial.matrix(kExperts * rows, input.type().width(), DType::f32);
      return expert_linear(input, routing.choices, weight, kExperts, DType::f32);
    };
    const Value y = routed(activate(routed(x, 8), Activation::silu) * routed(x, 8), 16);
    const Value shared = dense(activate(dense(x, shared_width), Activation::silu) * dense(x, shared_width), 16);
    const Value gate = activate(dense(x, 1), Activation::sigmoid);
    return count_of<op::Linear>(optimised({x + (shared * gate + expert_sum({}, y, routing.weights))}).graph);
  }
};

TEST_F(SharedExpert, JoinsExpertsOfItsSize) { EXPECT_EQ(linears_left(8), 1); }
TEST_F(SharedExpert, StaysApartFromOthers) { EXPECT_EQ(linears_left(12), 4); }

TEST_F(SharedExpert, StaysApartWhereTheBackEndCannotChooseIt) {
  backend.declines = [](const Node& node) { return node.as<op::Route>() && node.inputs.size() > 1; };
  EXPECT_EQ(linears_left(8), 4);
}

TEST(Build, ExpertsMustShareTheirWeightsRowsEvenly) {
  const Value x = input("x", {DType::f32, {Symbol::tokens, 1}});
  const Value choices = input("choices", {DType::i32, {Symbol::tokens, 2}});
  const Weight weight = Weight::from_values("up", 4, 1, {}, {1, 2, 3, 4});
  EXPECT_EQ(expert_linear(x, choices, weight, 2, DType::f32).shape(), (Shape{Dim(Symbol::tokens, 2), 2}));
  EXPECT_THAT([&] { expert_linear(x, choices, weight, 3, DType::f32); },
              ThrowsMessage<GraphError>(HasSubstr("rows of up for each of 3 experts")));
  EXPECT_THROW(route({.top_k = 2}, x), GraphError);
}

TEST(Weight, AStackOfHundredsKeepsItsRowsAndAShortName) {
  std::vector<Weight> experts;
  experts.reserve(300);
  for (int i = 0; i < 300; ++i) {
    experts.push_back(Weight::from_values("e" + std::to_string(i), 1, 1, {}, {static_cast<float>(i)}));
  }
  const Weight stacked = Weight::stack(experts);
  EXPECT_EQ(stacked.name(), "e0 + ... + e299");
  EXPECT_THAT(stacked.slice_rows(254, 3).read_floats(), ElementsAre(254, 255, 256));
}

}  // namespace
}  // namespace windlass
