// Stores a value in the type that its only reader rounds it to anyway: the same numbers in half the bytes.
#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

struct RoundedInputs {
  int count = 0;  // the first so many
  DType precision = DType::f32;
};

RoundedInputs rounded_inputs(const Node& node) {
  if (const auto* attention = node.as<op::PagedAttention>()) return {1, attention->precision};
  if (const auto* attention = node.as<op::SegmentAttention>()) return {3, attention->precision};
  if (const auto* sum = node.as<op::ExpertSum>()) return {1, sum->precision};
  const op::Linear* linear = product_of(node);
  if (linear && !linear->norm && linear->scale == 1 && node.outputs.size() == 1) return {1, linear->precision};
  return {};
}

Value narrowed(const Value& input, DType precision, Rewriter& rewriter) {
  const Value source = rewriter.under_private_reshapes(input);
  const Node& maker = *source.node;
  const bool has_any_type = product_of(maker) != nullptr || maker.as<op::Rope>() || maker.as<op::Norm>() ||
                            maker.as<op::PagedAttention>() || maker.as<op::SegmentAttention>() ||
                            maker.as<op::GatedDelta>();
  if (rewriter.is_shared(source) || source.dtype() != DType::f32 || maker.outputs.size() != 1 || !has_any_type) {
    return input;
  }
  const Value narrow = with_type(source, precision);
  return rewriter.supported(narrow) ? rewriter.accept(reshaped(narrow, input.shape())) : input;
}

}  // namespace

Graph narrow_activations(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    const auto [count, precision] = rounded_inputs(*value.node);
    if (precision == DType::f32) return {};
    Node node = *value.node;
    for (int i = 0; i < count; ++i) node.inputs[i] = narrowed(node.inputs[i], precision, rewriter);
    return {std::make_shared<const Node>(std::move(node)), value.index};
  });
}

}  // namespace windlass::passes
