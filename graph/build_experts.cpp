// The three ops of a mixture of experts.
#include "graph/build.h"
#include "graph/node_builder.h"

namespace windlass {
namespace {

// The rows of an expert's input or output, for `choices` or their weights.
Dim row_for_each(const Value& choices) {
  const Dim tokens = choices.shape().front();
  return {tokens.symbol, tokens.factor * choices.type().width()};
}

Routing build_route(op::Route attributes, const std::vector<Value>& inputs) {
  NodeBuilder node(std::move(attributes), inputs);
  const Value& logits = inputs.front();
  const auto& router = node.attributes<op::Route>();
  node.require(is_floats(logits, 2) && logits.dtype() == DType::f32, "a matrix of f32 logits");
  const std::int64_t experts = logits.type().width();
  node.require(router.top_k > 0 && router.top_k <= experts, "experts enough to choose " + std::to_string(router.top_k));
  for (const Weight& each : {router.bias, router.expert_scales}) {
    node.require(!each || (each.rows() == experts && each.columns() == 1),
                 "a value of " + each.name() + " for each expert");
  }
  const bool has_shared = inputs.size() > 1;
  if (has_shared) node.require_type(inputs[1], {DType::f32, {logits.shape().front(), 1}}, "the shared expert's logit");
  const Shape chosen{logits.shape().front(), router.top_k + int{has_shared}};
  const std::vector<Value> values = node.values({{DType::i32, chosen}, {DType::f32, chosen}});
  return {values[0], values[1]};
}

}  // namespace

Routing route(op::Route attributes, const Value& logits) { return build_route(std::move(attributes), {logits}); }

Routing route_with_shared(op::Route attributes, const Value& logits, const Value& shared_logit) {
  return build_route(std::move(attributes), {logits, shared_logit});
}

Value expert_linear(const Value& x, const Value& choices, Weight weight, int experts, DType precision, Weight bias) {
  return fused_expert_linear(
      {experts, op::Linear{.weight = std::move(weight), .precision = precision, .bias = std::move(bias)}}, x, choices);
}

Value fused_expert_linear(op::ExpertLinear attributes, const Value& x, const Value& choices, DType type) {
  NodeBuilder node(std::move(attributes), {x, choices});
  auto& [experts, product] = node.attributes<op::ExpertLinear>();
  const Weight& weight = product.weight;
  const int matrices = experts * (product.gated ? 2 : 1);
  node.require(experts > 0 && weight.rows() % matrices == 0,
               "rows of " + weight.name() + " for each of " + std::to_string(experts) + " experts");
  const std::int64_t width = weight.rows() / matrices;
  if (product.sections.empty()) product.sections = {{width}};
  const op::Section& section = product.sections.front();
  node.require(product.sections.size() == 1 && section.width == width && !section.rotated && !section.cache &&
                   !section.head_norm && !product.rope,
               "one plain section");
  node.require_epilogue(product);
  node.require(choices && choices.dtype() == DType::i32 && choices.type().rank() == 2, "a matrix of i32 choices");
  node.require(is_floats(x, 2) && x.shape().back() == Dim{weight.columns()},
               "a matrix with the " + std::to_string(weight.columns()) + " columns of " + weight.name());
  const Dim rows = row_for_each(choices);
  node.require(x.shape().front() == rows || x.shape().front() == choices.shape().front(),
               "a row for each token or each choice");
  if (product.norm) node.require_width(*product.norm, weight.columns());
  return node.value({type, {rows, width}});
}

Value expert_sum(op::ExpertSum attributes, const Value& y, const Value& weights, const Value& residual) {
  NodeBuilder node(attributes, {y, weights, residual});
  node.require(is_floats(weights, 2) && weights.dtype() == DType::f32, "a matrix of f32 weights");
  node.require(is_floats(y, 2) && y.shape().front() == row_for_each(weights), "a row for each weight");
  const Shape shape{weights.shape().front(), y.shape().back()};
  node.require_residual(residual, shape);
  return node.value({DType::f32, shape});
}

}  // namespace windlass
