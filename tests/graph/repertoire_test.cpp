#include "graph/repertoire.h"

#include <gmock/gmock.h>

#include "tests/graph/support.h"

namespace windlass {
namespace {

using testing::EndsWith;

class RepertoireTest : public PassTest {
 protected:
  // What compiling `value` is refused with, or nothing.
  std::string refusal(const Value& value) {
    try {
      repertoire.require(Graph("test", {{"y", value}}), backend);
    } catch (const GraphError& error) {
      return error.what();
    }
    return {};
  }

  Repertoire repertoire{{"Input", 0, "name"},
                        {"Linear", 1, "weight sections.width activation=silu|gelu norm norm.epsilon norm.gain"}};
  Value x = trial.floats({tokens, 8});
  op::Linear plain{.weight = trial.matrix(8, 8, DType::f32)};
};

TEST_F(RepertoireTest, CoversWhatItListsAndDefaults) {
  EXPECT_EQ(refusal(fused_linear(plain, {x}).front()), "");
  plain.activation = Activation::gelu;
  plain.norm = trial.norm(NormKind::rms, 8, DType::f32);
  EXPECT_TRUE(repertoire.covers(*fused_linear(plain, {x}).front().node));
}

TEST_F(RepertoireTest, NamesTheOpAttributeValueOrOperandThatItLacks) {
  const auto changed = [&](const auto& change, const LinearOperands& operands) {
    op::Linear op = plain;
    change(op);
    return refusal(fused_linear(op, operands).front());
  };
  const Value slots = trial.integers({tokens}, std::vector<std::int32_t>(5));
  EXPECT_THAT(refusal(negate(x)), EndsWith("does not run Negate"));
  EXPECT_THAT(changed([](auto& op) { op.scale = 8; }, {x}), EndsWith("Linear with scale"));
  EXPECT_THAT(changed([](auto& op) { op.activation = Activation::gelu_tanh; }, {x}),
              EndsWith("Linear with activation=gelu_tanh"));
  EXPECT_THAT(changed([&](auto& op) { op.norm = trial.norm(NormKind::layer, 8, DType::f32); }, {x}),
              EndsWith("Linear with norm.kind=layer"));
  EXPECT_THAT(changed([](auto& op) { op.sections = {{4}, {4, false, op::CacheWrite{}}}; }, {.x = x, .slots = slots}),
              EndsWith("Linear with sections.cache"));
  EXPECT_THAT(changed([](auto&) {}, {x, x}), EndsWith("Linear with 2 operands"));
}

TEST_F(RepertoireTest, RefusesAListedNodeThatTheBackEndDeclines) {
  backend.declines = [](const Node& node) { return node.as<op::Linear>() != nullptr; };
  EXPECT_THAT(refusal(fused_linear(plain, {x}).front()), EndsWith("this Linear of f32[tokens, 8]"));
}

}  // namespace
}  // namespace windlass
