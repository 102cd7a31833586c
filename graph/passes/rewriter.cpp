#include "graph/passes/rewriter.h"

#include "graph/build.h"

namespace windlass::passes {

Graph Rewriter::apply(const Graph& graph, Rule rule) {
  graph_ = &graph;
  rule_ = std::move(rule);
  rewritten_.clear();
  readers_.clear();
  for (const NodePtr& node : graph.nodes()) rewritten({node, 0});
  std::vector<Output> outputs(graph.outputs().begin(), graph.outputs().end());
  for (Output& output : outputs) output.value = rewritten(output.value);
  return {graph.name(), std::move(outputs)};
}

Value Rewriter::rewritten(const Value& original) {
  if (!original) return {};
  if (!rewritten_.contains(original)) rewrite(original.node);
  return rewritten_.at(original);
}

void Rewriter::rewrite(const NodePtr& node) {
  std::vector<Value> inputs;
  inputs.reserve(node->inputs.size());
  for (const Value& input : node->inputs) inputs.push_back(rewritten(input));
  const NodePtr rebuilt =
      inputs == node->inputs ? node : std::make_shared<const Node>(Node{node->op, std::move(inputs), node->outputs});

  for (int index = 0; index < std::ssize(node->outputs); ++index) {
    const Value original = original_ = {node, index};
    Value result = rule_({rebuilt, index});
    if (!result) result = {rebuilt, index};
    if (result.type() != original.type()) {
      throw GraphError(report_.name + " turned " + to_string(original.type()) + " into " + to_string(result.type()));
    }
    readers_[result] += graph_->users(original).size() + (graph_->is_output(original) ? 1 : 0);
    rewritten_[original] = result;
  }
}

bool Rewriter::is_shared(const Value& value) const {
  const auto found = readers_.find(value);
  return found != readers_.end() && found->second > 1;
}

Value Rewriter::under_private_reshapes(Value value) const {
  while (value.node->as<op::Reshape>() && !is_shared(value)) value = Value(value.node->inputs.front());
  return value;
}

Value Rewriter::accept(Value replacement) {
  ++report_.rewrites;
  return replacement;
}

Value Rewriter::decline(const std::string& reason) {
  ++report_.declined[reason];
  return {};
}

bool Rewriter::supported(const Value& fused) {
  if (backend_.supports(*fused.node)) return true;
  decline("the back end does not run this " + std::string(name_of(fused.node->op)) + " on " +
          to_string(fused.node->inputs.front().type()));
  return false;
}

Value reshaped(const Value& value, const Shape& shape) {
  const Value source = unreshaped(value);
  return source.shape() == shape ? source : reshape(source, shape);
}

std::optional<float> scalar_of(const Value& value) {
  const auto* literal = unreshaped(value).node->as<op::Constant>();
  if (!literal || literal->values.size() != 1) return {};
  return round_to(value.dtype(), literal->values.front());
}

}  // namespace windlass::passes
