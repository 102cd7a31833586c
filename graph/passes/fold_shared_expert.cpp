// A shared expert with a sigmoid gate becomes one more expert, which every token chooses. Its gate is then one more
// section of the router.
#include <utility>

#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

// Whether `shared` could be one of the experts of `routed`.
bool is_like_an_expert(const LinearParts& shared, const LinearParts& routed) {
  const op::Linear& a = shared.op;
  const op::Linear& b = routed.op;
  return shared.has_one_plain_section() && !a.bias && !b.bias && !a.norm && !b.norm && a.precision == b.precision &&
         a.scale == b.scale && a.activation == b.activation && a.gated == b.gated && a.gate_limit == b.gate_limit &&
         a.weight.encoding() == b.weight.encoding() && a.weight.is_mixed() == b.weight.is_mixed() &&
         a.weight.rows() * routed.experts == b.weight.rows() && a.weight.columns() == b.weight.columns();
}

Value with_one_more_expert(LinearParts routed, const op::Linear& shared, const Value& x, const Value& choices) {
  const int halves = shared.gated ? 2 : 1;
  std::vector<Weight> parts;
  for (int half = 0; half < halves; ++half) {
    for (const Weight* weight : {&std::as_const(routed.op.weight), &shared.weight}) {
      parts.push_back(weight->slice_rows(half * weight->rows() / halves, weight->rows() / halves));
    }
  }
  routed.op.weight = Weight::stack(parts);
  ++routed.experts;
  routed.operands.x = x;
  routed.choices = choices;
  return routed.build().front();
}

// The routing of `route`, with the shared expert last. Absent unless `gate` is a sigmoid beside the router.
std::optional<Routing> routing_with(const Node& route, const Value& gate, Rewriter& rewriter) {
  std::optional<LinearParts> router = sole_linear(route.inputs.front(), rewriter);
  const std::optional<LinearParts> opener = sole_linear(gate, rewriter);
  if (route.inputs.size() > 1 || !router || !opener || !router->has_no_epilogue() || !can_stack(*router, *opener))
    return {};
  if (opener->op.activation != Activation::sigmoid || opener->op.weight.rows() != 1 || opener->operands.residual ||
      opener->operands.factor) {
    return {};
  }
  stack(router->op, opener->op);
  router->op.sections.push_back({1});
  router->types.push_back(DType::f32);
  const std::vector<Value> logits = router->build();
  const Routing routing = route_with_shared(*route.as<op::Route>(), logits[0], logits[1]);
  return rewriter.supported(logits[0]) && rewriter.supported(routing.choices) ? std::optional(routing) : std::nullopt;
}

Value folded(const Value& sum, Rewriter& rewriter) {
  using enum op::ExpertSum::Operand;
  const std::vector<Value>& inputs = sum.node->inputs;
  if (!inputs[kResidual] || !inputs[kWeights].node->as<op::Route>()) return {};
  const auto shared_down = sole_linear(inputs[kResidual], rewriter);
  if (!shared_down || !shared_down->operands.factor) return {};
  const auto shared_up = sole_linear(shared_down->operands.x, rewriter);
  const auto down = sole_product(inputs[kY], rewriter);
  const auto up = down ? sole_product(down->operands.x, rewriter) : std::nullopt;
  const Value choices{inputs[kWeights].node, 0};
  if (!shared_up || !up || up->choices != choices || down->choices != choices) return {};
  if (shared_up->operands.x != up->operands.x || shared_up->operands.residual || shared_up->operands.factor ||
      !is_like_an_expert(*shared_up, *up) || !is_like_an_expert(*shared_down, *down)) {
    return rewriter.decline("the shared expert is unlike the others");
  }

  const std::optional<Routing> routing = routing_with(*choices.node, shared_down->operands.factor, rewriter);
  if (!routing) return {};
  const Value inner = with_one_more_expert(*up, shared_up->op, up->operands.x, routing->choices);
  const Value y = with_one_more_expert(*down, shared_down->op, inner, routing->choices);
  if (!rewriter.supported(inner) || !rewriter.supported(y)) return {};
  const Value total = expert_sum(*sum.node->as<op::ExpertSum>(), y, routing->weights, shared_down->operands.residual);
  return rewriter.accept_if_supported(with_type(total, sum.dtype()));
}

}  // namespace

Graph fold_shared_expert(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(
      graph, [&](const Value& value) { return value.node->as<op::ExpertSum>() ? folded(value, rewriter) : Value{}; });
}

}  // namespace windlass::passes
