#include "graph/recode.h"

#include "graph/passes/rewriter.h"

namespace windlass {

Weight held_by(const Backend& backend, const Weight& weight) {
  return weight.recoded([&](const Encoding& encoding) { return backend.holds_as(encoding); });
}

Graph recode_weights(const Graph& graph, const Backend& backend) {
  const PassOptions options;
  PassReport report;
  return passes::Rewriter(backend, options, report).apply(graph, [&](const Value& value) -> Value {
    Node node = *value.node;
    auto* embed = std::get_if<op::Embed>(&node.op);
    auto* experts = std::get_if<op::ExpertLinear>(&node.op);
    auto* linear = experts != nullptr ? &experts->product : std::get_if<op::Linear>(&node.op);
    Weight* weight = embed != nullptr ? &embed->table : linear != nullptr ? &linear->weight : nullptr;
    if (weight == nullptr || node.outputs.size() != 1) return {};
    Weight held = held_by(backend, *weight);
    if (held == *weight) return {};
    *weight = std::move(held);
    return {std::make_shared<const Node>(std::move(node))};
  });
}

}  // namespace windlass
