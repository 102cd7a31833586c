#include "graph/passes/linear_parts.h"

#include "graph/pattern.h"

namespace windlass::passes {
namespace {

// A literal that holds one value for each column, or one for all.
Weight as_bias(const Value& value, std::int64_t columns) {
  const Value literal = unreshaped(value);
  const bool one_a_column = !value.shape().empty() && value.shape().back() == Dim{columns};
  if (const auto* learned = literal.node->as<op::Parameter>()) {
    return one_a_column && learned->weight.rows() == columns && learned->weight.columns() == 1 ? learned->weight
                                                                                               : Weight{};
  }
  const auto* fixed = literal.node->as<op::Constant>();
  if (!fixed || (fixed->values.size() != 1 && (!one_a_column || std::ssize(fixed->values) != columns))) return {};
  std::vector<float> values = fixed->values;
  values.resize(columns, fixed->values.front());
  return Weight::from_values("constant", columns, 1, {literal.dtype()}, std::move(values));
}

}  // namespace

LinearParts::LinearParts(const Node& node) : op(*product_of(node)) {
  using enum op::Linear::Operand;
  for (const TensorType& output : node.outputs) types.push_back(output.dtype);
  if (const auto* mixture = node.as<op::ExpertLinear>()) {
    operands.x = node.inputs[op::ExpertLinear::kX];
    experts = mixture->experts;
    choices = node.inputs[op::ExpertLinear::kChoices];
  } else {
    operands = {node.inputs[kX], node.inputs[kResidual], Angles{node.inputs[kCos], node.inputs[kSin]},
                node.inputs[kSlots], node.inputs[kFactor]};
  }
}

bool LinearParts::works_only_on_heads() const {
  return op.activation == Activation::none && !op.gated && !operands.residual && !operands.factor && !operands.slots;
}

bool LinearParts::has_one_plain_section() const {
  return op.sections.size() == 1 && !op.rope && !op.sections.front().head_norm && !op.sections.front().cache;
}

std::vector<Value> LinearParts::build() const {
  return choices ? std::vector{build_as(types.front())} : fused_linear(op, operands, types);
}

Value LinearParts::build_as(DType type) const {
  if (choices) return fused_expert_linear({experts, op}, operands.x, choices, type);
  return fused_linear(op, operands, {type}).front();
}

std::optional<LinearParts> sole_linear(const Value& value, Rewriter& rewriter) {
  return value.node->as<op::Linear>() ? sole_product(value, rewriter) : std::nullopt;
}

std::optional<LinearParts> sole_product(const Value& value, Rewriter& rewriter) {
  if (!product_of(*value.node) || value.node->outputs.size() != 1) return {};
  if (!rewriter.is_shared(value)) return LinearParts(*value.node);
  rewriter.decline("the product has other readers");
  return {};
}

Value with_bias_folded(const Value& sum, Rewriter& rewriter) {
  using namespace pattern;
  Value product;
  Value addend;
  if (!matches(sum, named(product, is<op::Linear>()) + any(addend)) || product.shape() != sum.shape()) return {};
  const Weight bias = as_bias(addend, product.type().width());
  if (!bias) return {};
  auto linear = sole_linear(product, rewriter);
  if (!linear || linear->op.bias || !linear->has_no_epilogue()) return {};
  linear->op.bias = bias;
  return linear->build_as(sum.dtype());
}

bool can_stack(const LinearParts& a, const LinearParts& b) {
  return a.operands.x == b.operands.x && a.choices == b.choices && a.experts == b.experts && !a.op.norm && !b.op.norm &&
         a.op.precision == b.op.precision && a.op.scale == b.op.scale &&
         a.op.weight.encoding().shares_activations(b.op.weight.encoding()) &&
         static_cast<bool>(a.op.bias) == static_cast<bool>(b.op.bias) && a.op.bias.encoding() == b.op.bias.encoding();
}

void stack(op::Linear& onto, const op::Linear& from) {
  onto.weight = Weight::stack(std::array{onto.weight, from.weight});
  if (onto.bias) onto.bias = Weight::stack(std::array{onto.bias, from.bias});
}

}  // namespace windlass::passes
