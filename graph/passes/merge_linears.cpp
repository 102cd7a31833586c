// Linears that read the same value become one, with a section for each.
#include <algorithm>
#include <set>

#include "graph/attributes.h"
#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

bool depends_on(const Value& value, const Value& source, std::set<const Node*>& seen) {
  if (!value || value == source) return static_cast<bool>(value);
  return seen.insert(value.node.get()).second &&
         std::ranges::any_of(value.node->inputs, [&](const Value& input) { return depends_on(input, source, seen); });
}

bool is_mergeable(const Node& node, const Value& x) {
  if (!node.as<op::Linear>() || node.outputs.size() != 1) return false;
  const LinearParts linear(node);
  // Tables or slots computed from x could come from a sibling, and merging would then make a cycle.
  std::set<const Node*> seen;
  const auto from_x = [&](const Value& operand) { return depends_on(operand, x, seen); };
  return linear.operands.x == x && linear.op.activation == Activation::none && !linear.op.gated &&
         !linear.operands.residual && !linear.operands.factor &&
         std::none_of(node.inputs.begin() + 1, node.inputs.end(), from_x);
}

bool can_merge(const LinearParts& a, const LinearParts& b) {
  const auto& [cos, sin] = a.operands.angles;
  const bool same_rope = !a.op.rope || !b.op.rope ||
                         (attributes_of(*a.op.rope) == attributes_of(*b.op.rope) && cos == b.operands.angles.cos &&
                          sin == b.operands.angles.sin);
  const bool same_heads = a.op.head_size == 0 || b.op.head_size == 0 || a.op.head_size == b.op.head_size;
  const bool same_slots = !a.operands.slots || !b.operands.slots || a.operands.slots == b.operands.slots;
  return can_stack(a, b) && same_rope && same_heads && same_slots;
}

void merge(LinearParts& onto, const LinearParts& from) {
  stack(onto.op, from.op);
  onto.op.sections.push_back(from.op.sections.front());
  onto.types.push_back(from.types.front());
  if (from.operands.slots) onto.operands.slots = from.operands.slots;
  if (from.op.head_size != 0) onto.op.head_size = from.op.head_size;
  if (!from.op.rope) return;
  onto.op.rope = from.op.rope;
  onto.operands.angles = from.operands.angles;
}

class Merger {
 public:
  Merger(const Graph& graph, Rewriter& rewriter) : graph_(graph), rewriter_(rewriter) {}

  Value operator()(const Value& value) {
    const NodePtr original = rewriter_.original().node;
    if (value.node->as<op::Linear>() && !outputs_.contains(original)) merge_readers_of(original->inputs.front());
    const auto found = outputs_.find(original);
    return found == outputs_.end() ? Value{} : found->second;
  }

 private:
  LinearParts parts_of(const NodePtr& original) {
    Node node = *original;
    for (Value& input : node.inputs) input = rewriter_.rewritten(input);
    return LinearParts(node);
  }

  // The experts wait for a router, so it runs alone.
  bool is_router(const NodePtr& linear) const {
    return std::ranges::any_of(graph_.users({linear}),
                               [](const NodePtr& user) { return user->as<op::Route>() != nullptr; });
  }

  void merge_readers_of(const Value& x) {
    std::vector<NodePtr> members;
    std::optional<LinearParts> merged;
    for (const NodePtr& reader : graph_.users(x)) {
      if (outputs_.contains(reader) || !is_mergeable(*reader, x) || is_router(reader)) continue;
      const LinearParts parts = parts_of(reader);
      if (!merged) {
        merged = parts;
      } else if (can_merge(*merged, parts)) {
        merge(*merged, parts);
      } else {
        rewriter_.decline("siblings differ in encoding, bias or RoPE");
        continue;
      }
      members.push_back(reader);
    }
    std::vector<Value> outputs = members.size() > 1 ? merged->build() : std::vector<Value>{};
    if (!outputs.empty() && !rewriter_.accept_if_supported(outputs.front())) outputs.clear();
    outputs.resize(members.size());
    for (std::size_t i = 0; i < members.size(); ++i) outputs_[members[i]] = outputs[i];
  }

  const Graph& graph_;
  Rewriter& rewriter_;
  std::map<NodePtr, Value> outputs_;  // absent for a Linear that stays alone
};

}  // namespace

Graph merge_linears(const Graph& graph, Rewriter& rewriter) { return rewriter.apply(graph, Merger(graph, rewriter)); }

}  // namespace windlass::passes
