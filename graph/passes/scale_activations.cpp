// Keeps f16 products in range: W(x / s) + b / s is (Wx + b) / s.
#include <algorithm>

#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

bool is_scaled(const Value& value) {
  const auto* product = value ? value.node->as<op::Linear>() : nullptr;
  return product != nullptr && product->scale != 1;
}

}  // namespace

Graph scale_activations(const Graph& graph, Rewriter& rewriter) {
  const float factor = rewriter.options().activations_scale_factor;
  if (!(factor > 0)) throw GraphError("the activations scale factor must be positive");
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    if (const op::Linear* product = product_of(*value.node)) {
      if (product->precision != DType::f16 || product->scale == factor || value.node->outputs.size() != 1) return {};
      LinearParts linear(*value.node);
      linear.op.scale = factor;
      return rewriter.accept(linear.build_as(value.dtype()));
    }
    // The bias joins the scaled region, so the result is restored in the Add's type and not the product's.
    return std::ranges::any_of(value.node->inputs, is_scaled) ? with_bias_folded(value, rewriter) : Value{};
  });
}

}  // namespace windlass::passes
