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

LinearParts::LinearParts(const Node& node) : op(std::get<op::Linear>(node.op)) {
  using enum op::Linear::Operand;
  operands = {node.inputs[kX], node.inputs[kResidual], {node.inputs[kCos], node.inputs[kSin]}, node.inputs[kSlots]};
  for (const TensorType& output : node.outputs) types.push_back(output.dtype);
}

bool LinearParts::has_no_epilogue() const {
  return op.activation == Activation::none && !op.gated && !op.rope && !operands.residual && !operands.slots;
}

std::optional<LinearParts> sole_linear(const Value& value, Rewriter& rewriter) {
  if (!value.node->as<op::Linear>() || value.node->outputs.size() != 1) return {};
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
  return a.operands.x == b.operands.x && !a.op.norm && !b.op.norm && a.op.precision == b.op.precision &&
         a.op.scale == b.op.scale && a.op.weight.encoding() == b.op.weight.encoding() &&
         static_cast<bool>(a.op.bias) == static_cast<bool>(b.op.bias) && a.op.bias.encoding() == b.op.bias.encoding();
}

void stack(op::Linear& onto, const op::Linear& from) {
  onto.weight = Weight::stack(std::array{onto.weight, from.weight});
  if (onto.bias) onto.bias = Weight::stack(std::array{onto.bias, from.bias});
}

}  // namespace windlass::passes
