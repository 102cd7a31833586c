#include "gpu/operand_layout.h"

#include <algorithm>

#include "gpu/weight_packing.h"

namespace windlass::gpu {
namespace {

// The padding columns must be written too, as zeros; attention writes none.
bool can_write_tiles(const NodePtr& node) {
  if (node->as<op::PagedAttention>() || node->as<op::SegmentAttention>())
    return tiled_width({node}) % kTileColumns == 0;
  const auto* linear = node->as<op::Linear>();
  return linear != nullptr && linear->sections.size() == 1 && !linear->rope && !linear->sections.front().cache;
}

bool takes_as_operand(const Node& user, const Value& value, std::int64_t width) {
  const auto* linear = user.as<op::Linear>();
  return linear != nullptr && std::ranges::count(user.inputs, value) == 1 && user.inputs[op::Linear::kX] == value &&
         !linear->norm && linear->scale == 1 && linear->precision == value.dtype() && linear->weight.columns() == width;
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

std::int64_t tiled_width(const Value& value) {
  std::int64_t width = 1;
  for (int axis = 1; axis < value.type().rank(); ++axis) width *= value.type().size(axis);
  return width;
}

std::set<Value> find_tiled_values(const Graph& graph) {
  std::set<Value> tiled;
  for (const NodePtr& node : graph.nodes()) {
    std::vector<Value> values;
    if (can_write_tiles(node) && collect_operands(graph, {node}, tiled_width({node}), values)) {
      tiled.insert(values.begin(), values.end());
    }
  }
  return tiled;
}

}  // namespace windlass::gpu
