#include "graph/memory_plan.h"

#include <algorithm>

namespace windlass {
namespace {

// First fit among the blocks in use.
class Arena {
 public:
  std::size_t take(std::size_t bytes) {
    const auto size = static_cast<std::size_t>(round_up(std::max<std::int64_t>(bytes, 1), kArenaAlignment));
    std::size_t offset = 0;
    for (const auto& [begin, end] : in_use_) {
      if (offset + size <= begin) break;
      offset = end;
    }
    in_use_[offset] = offset + size;
    peak_ = std::max(peak_, offset + size);
    return offset;
  }
  void release(std::size_t offset) { in_use_.erase(offset); }
  std::size_t peak() const { return peak_; }

 private:
  std::map<std::size_t, std::size_t> in_use_;
  std::size_t peak_ = 0;
};

Placement classify(const Graph& graph, const Value& value) {
  using enum Placement::Kind;
  const Node& node = *value.node;
  if (value.dtype() == DType::order) return {.kind = none, .owner = value};
  if (node.as<op::Input>()) return {.kind = input, .owner = value};
  if (node.as<op::Constant>() || node.as<op::Parameter>()) return {.kind = literal, .owner = value};
  if (const auto* named = node.as<op::State>()) return {.kind = state, .owner = value, .state = named->name};
  for (const Output& output : graph.outputs()) {
    if (output.kind == Output::Kind::state && unreshaped(output.value) == value) {
      return {.kind = state, .owner = value, .state = output.name};
    }
  }
  return {.kind = arena, .owner = value};
}

// For each value that owns its bytes, how many reads are to come. An output counts as one that never happens.
std::map<Value, int> count_reads(const Graph& graph) {
  std::map<Value, int> reads;
  for (const Output& output : graph.outputs()) ++reads[unreshaped(output.value)];
  for (const NodePtr& node : graph.nodes()) {
    for (const Value& input : node->inputs) {
      if (input) ++reads[unreshaped(input)];
    }
  }
  return reads;
}

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Extents& bounds,
                       const std::function<std::size_t(const Value&)>& bytes_of) {
  MemoryPlan plan;
  Arena arena;
  std::map<Value, int> reads = count_reads(graph);
  const auto release_if_read = [&](const Value& value) {
    const Placement& place = plan[value];
    if (place.kind == Placement::Kind::arena && reads[place.owner] == 0) arena.release(place.offset);
  };

  for (const NodePtr& node : graph.nodes()) {
    for (int index = 0; index < std::ssize(node->outputs); ++index) {
      const Value value{node, index};
      if (node->as<op::Reshape>()) {
        plan.places[value] = plan[node->inputs.front()];
        continue;
      }
      Placement& place = plan.places[value] = classify(graph, value);
      place.bytes = bytes_of ? bytes_of(value) : value.type().bytes(bounds);
      if (place.kind == Placement::Kind::arena) place.offset = arena.take(place.bytes);
    }
    for (const Value& input : node->inputs) {
      if (!input) continue;
      --reads[plan[input].owner];
      release_if_read(input);
    }
    for (int index = 0; index < std::ssize(node->outputs); ++index) release_if_read({node, index});
  }
  plan.arena_bytes = arena.peak();
  return plan;
}

std::vector<std::byte> literal_bytes(const Node& node) {
  const auto* literal = node.as<op::Constant>();
  const std::vector<float> values = literal ? literal->values : std::get<op::Parameter>(node.op).weight.read_floats();
  const DType type = node.outputs.front().dtype;
  std::vector<std::byte> bytes(values.size() * size_of(type));
  convert(values.data(), DType::f32, bytes.data(), type, values.size());
  return bytes;
}

}  // namespace windlass
