#include "gpu/program/operand_layout.h"

#include <algorithm>

#include "gpu/layout/weight_packing.h"
#include "gpu/steps/expert_table.h"

namespace windlass::gpu {
namespace {

// The padding columns must be written too, as zeros; mixers write none.
bool can_write_tiles(const NodePtr& node) {
  if (node->as<op::PagedAttention>() || node->as<op::SegmentAttention>() || node->as<op::GatedDelta>())
    return tiled_width({node}) % kTileColumns == 0;
  const auto* linear = node->as<op::Linear>();
  return linear != nullptr && linear->sections.size() == 1 && !linear->rope && !linear->sections.front().cache;
}

bool needs_no_prologue(const op::Linear& linear, const Value& x) {
  return !linear.norm && linear.scale == 1 && linear.precision == x.dtype();
}

bool takes_as_operand(const Node& user, const Value& value, std::int64_t width) {
  const auto* linear = user.as<op::Linear>();
  return linear != nullptr && std::ranges::count(user.inputs, value) == 1 && user.inputs[op::Linear::kX] == value &&
         needs_no_prologue(*linear, value) && linear->weight.columns() == width;
}

// Whether `second`, the next ExpertLinear to run, alone reads `first`'s output, and would sort its rows alike.
bool takes_sorted_rows(const Graph& graph, const NodePtr& first, const NodePtr& second) {
  using enum op::ExpertLinear::Operand;
  const Value value{first};
  const auto& maker = *first->as<op::ExpertLinear>();
  const auto& reader = *second->as<op::ExpertLinear>();
  return second->inputs[kX] == value && graph.users(value).size() == 1 && !graph.is_output(value) &&
         first->inputs[kChoices] == second->inputs[kChoices] && maker.experts == reader.experts &&
         maker.product.precision == reader.product.precision &&
         maker.product.weight.encoding().type == reader.product.weight.encoding().type &&
         maker.product.weight.encoding().is_coded() == reader.product.weight.encoding().is_coded() &&
         needs_no_prologue(reader.product, value);
}

// Lists `value` and its Reshapes. False if any of them has another kind of reader.
bool collect_operands(const Graph& graph, const Value& value, std::int64_t width, std::vector<Value>& values) {
  values.push_back(value);
  return !graph.is_output(value) && std::ranges::all_of(graph.users(value), [&](const NodePtr& user) {
    return user->as<op::Reshape>() ? collect_operands(graph, {user}, width, values)
                                   : takes_as_operand(*user, value, width);
  });
}

}  // namespace

std::int64_t tiled_rows(const Value& value, const Extents& extents) {
  const std::int64_t rows = value.shape().front().at(extents);
  const auto* experts = value.node->as<op::ExpertLinear>();
  return experts != nullptr ? most_sorted_rows(rows, experts->experts) : rows;
}

std::int64_t tiled_width(const Value& value) {
  std::int64_t width = 1;
  for (int axis = 1; axis < value.type().rank(); ++axis) width *= value.type().size(axis);
  return width;
}

std::set<Value> find_tiled_values(const Graph& graph) {
  std::set<Value> tiled;
  NodePtr last_experts;
  for (const NodePtr& node : graph.nodes()) {
    if (node->as<op::ExpertLinear>()) {
      if (last_experts && takes_sorted_rows(graph, last_experts, node)) tiled.insert({last_experts});
      last_experts = node;
    }
    std::vector<Value> values;
    if (can_write_tiles(node) && collect_operands(graph, {node}, tiled_width({node}), values)) {
      tiled.insert(values.begin(), values.end());
    }
  }
  return tiled;
}

}  // namespace windlass::gpu
