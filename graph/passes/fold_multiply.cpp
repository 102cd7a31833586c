// The passes that move a Multiply into the op that makes one of its operands.
#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"
#include "graph/pattern.h"

namespace windlass::passes {
namespace {

using namespace pattern;

// The routing weights in `product`, if it is weights * scales[choices]; and the scales.
std::pair<Value, Weight> scaled_routing(const Value& product) {
  Value weights;
  Value picked;
  Value scales;
  const auto is_scaled_by_choice = [&] {
    const Value lookup = unreshaped(picked);
    if (weights.index != 1 || picked.shape() != weights.shape() || !lookup.node->as<op::Gather>()) return false;
    scales = lookup.node->inputs[0];
    return unreshaped(lookup.node->inputs[1]) == Value{weights.node, 0} && scales.node->as<op::Parameter>() &&
           scales.shape() == Shape{weights.node->inputs.front().shape().back()};
  };
  if (!matches(product, named(weights, is<op::Route>()) * any(picked), is_scaled_by_choice)) return {};
  return {weights, scales.node->as<op::Parameter>()->weight};
}

Graph fold_norm_scale(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value sum;
    Value factor;
    const auto is_scaled_sum = [&] { return sum.node->inputs[1] && scalar_of(factor) && sum.shape() == value.shape(); };
    if (!matches(value, named(sum, is<op::Norm>()) * any(factor), is_scaled_sum)) return {};
    if (rewriter.is_shared(sum)) return rewriter.decline("the sum has other readers");
    op::Norm norm = *sum.node->as<op::Norm>();
    norm.scale *= scalar_of(factor).value_or(1);
    const Value scaled = fused_norm(norm, sum.node->inputs[0], sum.node->inputs[1]);
    return rewriter.accept_if_supported(with_type(scaled, value.dtype()));
  });
}

// A Route is replaced when it is reached, ahead of the Multiply, so that the readers of its choices follow.
Graph fold_expert_scales(const Graph& graph, Rewriter& rewriter) {
  std::map<Value, Value> replacements;  // of values of the original graph
  const auto replace_route = [&](const Node& rebuilt, const NodePtr& original) {
    const Value weights{original, 1};
    if (graph.users(weights).size() != 1 || graph.is_output(weights)) return;
    const Value product{graph.users(weights).front()};
    op::Route router = *rebuilt.as<op::Route>();
    const auto [scaled, scales] = scaled_routing(product);
    if (scaled != weights || router.expert_scales || product.type() != weights.type()) return;
    router.expert_scales = scales;
    const Routing routing = route(router, rebuilt.inputs.front());
    if (!rewriter.accept_if_supported(routing.choices)) return;
    replacements[{original, 0}] = routing.choices;
    replacements[weights] = replacements[product] = routing.weights;
  };
  return rewriter.apply(graph, [&](const Value& value) {
    const Value& original = rewriter.original();
    if (value.node->as<op::Route>() && value.index == 0) replace_route(*value.node, original.node);
    return replacements.contains(original) ? replacements[original] : Value{};
  });
}

}  // namespace

Graph fold_attention_gate(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    using enum op::PagedAttention::Operand;
    Value seen;
    Value open;
    const auto is_gated = [&] {
      const Node& attention = *rewriter.under_private_reshapes(seen).node;
      const auto* applied = rewriter.under_private_reshapes(open).node->as<op::Activate>();
      return attention.as<op::PagedAttention>() && !attention.inputs[kGate] && applied &&
             applied->function == Activation::sigmoid && seen.shape() == open.shape();
    };
    if (!matches(value, any(seen) * any(open), is_gated)) return {};
    const Value attention = unreshaped(seen);
    if (rewriter.is_shared(attention)) return rewriter.decline("the attention has other readers");
    const std::vector<Value>& inputs = attention.node->inputs;
    const Value gate = reshaped(unreshaped(open).node->inputs.front(), flatten(attention, 1).shape());
    const Value gated =
        paged_attention(*attention.node->as<op::PagedAttention>(), inputs[kQ], inputs[kKeysWritten],
                        inputs[kValuesWritten], inputs[kSequences], inputs[kPages], inputs[kKeyEnds], gate);
    const Value accepted = rewriter.accept_if_supported(with_type(gated, value.dtype()));
    return accepted ? reshaped(accepted, value.shape()) : Value{};
  });
}

Graph fold_factor(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value product;
    Value factor;
    const auto has_room = [&] {
      if (product.shape() != value.shape() || factor.dtype() != DType::f32 || factor == product) return false;
      const LinearParts linear(*product.node);
      return !rewriter.is_shared(product) && linear.has_one_plain_section() && !linear.operands.factor &&
             !linear.operands.residual;
    };
    if (!matches(value, named(product, is<op::Linear>()) * any(factor), has_room)) return {};
    Shape matrix = factor.shape();
    matrix.insert(matrix.begin(), 2 - matrix.size(), Dim{1});
    LinearParts linear(*product.node);
    linear.operands.factor = reshaped(factor, matrix);
    return rewriter.accept_if_supported(linear.build_as(value.dtype()));
  });
}

Graph fold_scales(const Graph& graph, Rewriter& rewriter) {
  return fold_expert_scales(fold_norm_scale(graph, rewriter), rewriter);
}

}  // namespace windlass::passes
