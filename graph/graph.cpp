#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>

namespace windlass {
namespace {

void append_in_running_order(const NodePtr& node, std::unordered_set<const Node*>& seen, std::vector<NodePtr>& nodes) {
  if (!node || !seen.insert(node.get()).second) return;
  for (const Value& input : node->inputs) append_in_running_order(input.node, seen, nodes);
  nodes.push_back(node);
}

}  // namespace

std::string_view name_of(const Op& operation) {
  return std::visit([](const auto& attributes) { return attributes.kName; }, operation);
}

Value unreshaped(Value value) {
  while (value.node->as<op::Reshape>()) value = Value(value.node->inputs.front());
  return value;
}

Graph::Graph(std::string name, std::vector<Output> outputs)
    : name_(std::move(name)), outputs_(std::move(outputs)), stage_begins_{0} {
  std::unordered_set<const Node*> seen;
  for (const Output& output : outputs_) append_in_running_order(output.value.node, seen, nodes_);

  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const NodePtr& node = nodes_[i];
    for (const Value& input : node->inputs) {
      if (input) users_[input].push_back(node);
    }
    if (node->as<op::PagedAttention>() || node->as<op::SegmentAttention>() || i + 1 == nodes_.size()) {
      stage_begins_.push_back(i + 1);
    }
  }
}

std::span<const NodePtr> Graph::users(const Value& value) const {
  const auto found = users_.find(value);
  return found == users_.end() ? std::span<const NodePtr>{} : found->second;
}

bool Graph::is_output(const Value& value) const { return std::ranges::count(outputs_, value, &Output::value) > 0; }

}  // namespace windlass
