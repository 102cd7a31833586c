// Gives equal computations one spelling, so that later passes need one rule for each:
//   a cut is one Slice of its source; a negation is Negate, as far out as it goes; repeating values is Broadcast;
//   a literal operand comes second; equal nodes are one node.
#include <algorithm>

#include "graph/attributes.h"
#include "graph/build.h"
#include "graph/passes/passes.h"
#include "graph/pattern.h"

namespace windlass::passes {
namespace {

using namespace pattern;

bool is_literal(const Value& value) { return value.node->as<op::Constant>() || value.node->as<op::Parameter>(); }

bool is_filled_with(Value value, float expected) {
  while (value.node->as<op::Reshape>() || value.node->as<op::Broadcast>()) value = Value(value.node->inputs.front());
  const auto* literal = value.node->as<op::Constant>();
  return literal != nullptr && std::ranges::all_of(literal->values, [&](float each) { return each == expected; });
}

Value split_to_slice(const Value& value) {
  const auto* equal = value.node->as<op::Split>();
  const auto* unequal = value.node->as<op::VariadicSplit>();
  if (!equal && !unequal) return {};
  const int axis = equal ? equal->axis : unequal->axis;
  std::int64_t start = 0;
  for (int part = 0; part < value.index; ++part) start += value.node->outputs[part].size(axis);
  return slice(value.node->inputs.front(), axis, start, start + value.type().size(axis));
}

Value simplify_slice(const Value& value) {
  const auto* cut = value.node->as<op::Slice>();
  if (!cut) return {};
  const Value& x = value.node->inputs.front();
  if (x.shape() == value.shape()) return x;

  const std::int64_t count = value.type().size(cut->axis);
  const auto take = [&](const Value& source, std::int64_t start, std::int64_t step) {
    return slice(source, cut->axis, start, start + (count - 1) * step + 1, count == 1 ? 1 : step);
  };
  if (const auto* first = x.node->as<op::Slice>(); first && first->axis == cut->axis) {
    return take(x.node->inputs.front(), first->start + cut->start * first->step, first->step * cut->step);
  }
  const Value tight = take(x, cut->start, cut->step);
  return *tight.node == *value.node ? Value{} : tight;
}

// One of each pair, cut from [..., n, 2], is every other channel of [..., 2n].
Value pair_member_to_stride(const Value& value) {
  Value x;
  Value pairs;
  if (!matches(value, is<op::Slice>(named(pairs, is<op::Reshape>(any(x)))))) return {};
  const auto& cut = *value.node->as<op::Slice>();
  const Shape& shape = pairs.shape();
  if (shape.size() < 2 || cut.axis != std::ssize(shape) - 1 || shape.back() != Dim{2} ||
      !shape[shape.size() - 2].is_constant() || value.type().width() != 1) {
    return {};
  }
  const Value channels = reshaped(x, flatten(pairs, -2).shape());
  return reshaped(slice(channels, -1, cut.start, channels.type().width(), 2), value.shape());
}

Value simplify_reshape(const Value& value) {
  if (!value.node->as<op::Reshape>()) return {};
  const Value& x = value.node->inputs.front();
  return x.node->as<op::Reshape>() || x.shape() == value.shape() ? reshaped(x, value.shape()) : Value{};
}

// Moving or adding axes of size 1 moves no data.
Value idle_move_to_reshape(const Value& value) {
  const auto* moved = value.node->as<op::Transpose>();
  if (!moved && !value.node->as<op::Broadcast>()) return {};
  const Value& x = value.node->inputs.front();
  const auto without_ones = [](Shape shape) {
    std::erase(shape, Dim{1});
    return shape;
  };
  std::vector<int> axes = moved ? moved->axes : std::vector<int>{};
  std::erase_if(axes, [&](int axis) { return x.shape()[axis] == Dim{1}; });
  const bool idle = std::ranges::is_sorted(axes) && without_ones(x.shape()) == without_ones(value.shape());
  return idle ? reshaped(x, value.shape()) : Value{};
}

Value literal_second(const Value& value) {
  if (!value.node->as<op::Add>() && !value.node->as<op::Multiply>()) return {};
  const Value& a = value.node->inputs[0];
  const Value& b = value.node->inputs[1];
  if (!is_literal(a) || is_literal(b)) return {};
  return value.node->as<op::Add>() ? add(b, a, value.dtype()) : multiply(b, a, value.dtype());
}

Value trivial_product(const Value& value) {
  Value x;
  Value factor;
  const auto is_trivial = [&] {
    return x.dtype() == value.dtype() &&
           (is_filled_with(factor, 1) || (is_filled_with(factor, -1) && x.shape() == value.shape()));
  };
  if (!matches(value, any(x) * any(factor), is_trivial)) return {};
  return is_filled_with(factor, 1) ? broadcast(x, value.shape()) : negate(x);
}

Value hoist_negation(const Value& value) {
  Value x;
  Value other;
  if (matches(value, -(-any(x)))) return x;
  if (matches(value, is<op::Reshape>(-any(x)))) return negate(reshaped(x, value.shape()));
  if (matches(value, -any(x) * any(other))) return negate(multiply(x, other, value.dtype()));
  return {};
}

// Indices 0, 0, 1, 1, ... over the whole last axis.
Value doubling_gather_to_broadcast(const Value& value) {
  Value x;
  Value indices;
  if (!matches(value, is<op::Gather>(any(x), named(indices, is<op::Constant>())))) return {};
  const std::vector<float>& picks = indices.node->as<op::Constant>()->values;
  if (value.node->as<op::Gather>()->axis != x.type().rank() - 1 || x.type().rank() == kMaxRank ||
      Dim{std::ssize(picks) / 2} != x.shape().back() || picks.size() % 2 != 0) {
    return {};
  }
  for (std::size_t i = 0; i < picks.size(); ++i) {
    if (static_cast<std::size_t>(picks[i]) != i / 2) return {};
  }
  Shape doubled = x.shape();
  doubled.emplace_back(2);
  return reshape(broadcast(unsqueeze(x, -1), doubled), value.shape());
}

constexpr std::array kRules{split_to_slice,   simplify_slice,       pair_member_to_stride,
                            simplify_reshape, idle_move_to_reshape, literal_second,
                            trivial_product,  hoist_negation,       doubling_gather_to_broadcast};

// Finds the first node equal to each.
class EqualNodes {
 public:
  NodePtr first_like(const NodePtr& node) {
    // Parameters and writes are each named once, and comparing them all would take quadratic time.
    if (node->as<op::Parameter>() || node->outputs.front().dtype == DType::order) return node;
    // A model repeats a product so that each use can become an epilogue, which a shared one cannot have.
    if (node->as<op::Linear>()) return node;
    std::vector<NodePtr>& candidates = seen_[{node->op.index(), node->inputs}];
    const auto found =
        std::ranges::find_if(candidates, [&](const NodePtr& other) { return other == node || *other == *node; });
    return found == candidates.end() ? candidates.emplace_back(node) : *found;
  }

 private:
  std::map<std::pair<std::size_t, std::vector<Value>>, std::vector<NodePtr>> seen_;
};

}  // namespace

Graph canonicalise(const Graph& graph, Rewriter& rewriter) {
  Graph current = graph;
  for (bool changed = true; changed;) {
    changed = false;
    EqualNodes equal_nodes;
    current = rewriter.apply(current, [&](const Value& value) -> Value {
      Value simpler;
      for (const auto rule : kRules) {
        if (!simpler) simpler = rule(value);
      }
      if (!simpler) simpler = {equal_nodes.first_like(value.node), value.index};
      if (simpler == value) return {};
      changed = true;
      return rewriter.accept(simpler);
    });
  }
  return current;
}

}  // namespace windlass::passes
