#include "gpu/program/program_plan.h"

#include "gpu/program/operand_layout.h"

namespace windlass::gpu {

ProgramPlan::ProgramPlan(Resources& resources, Graph graph, const Extents& bounds)
    : resources_(resources),
      graph_(std::move(graph)),
      bounds_(bounds),
      tiled_(find_tiled_values(graph_)),
      chain_(resources.device, resources.can_persist && resources.device.tier() == Tier::wgmma) {
  memory_ = plan_memory(graph_, bounds_, [&](const Value& value) {
    if (!is_tiled(value)) return value.type().bytes(bounds_);
    return tiled_bytes(tiled_rows(value, bounds_), tiled_width(value), value.dtype());
  });
  for (const NodePtr& node : graph_.nodes()) steps_.push_back(plan_step(*this, node));
  arena_ = device().allocate(memory_.arena_bytes, "the activations of " + graph_.name());
  place_values();
  scratch_ = device().allocate(scratch_bytes_, "the scratch space of " + graph_.name());
  uploads_ = device().allocate(upload_bytes_, "the inputs of " + graph_.name());
  chain_.allocate(graph_.name());
}

void ProgramPlan::place_values() {
  for (const auto& [value, place] : memory_.places) {
    if (value != place.owner) continue;
    switch (place.kind) {
      case Placement::Kind::none: regions_[value] = {}; break;
      case Placement::Kind::input: reserve_upload(place.bytes); break;
      case Placement::Kind::arena: regions_[value] = arena_.region() + place.offset; break;
      case Placement::Kind::literal: regions_[value] = constant(literal_bytes(*value.node)); break;
      case Placement::Kind::state: regions_[value] = state(place.state, place.bytes); break;
    }
  }
  for (const Output& output : graph_.outputs()) {
    if (output.kind == Output::Kind::state && memory_[output.value].state != output.name) {
      throw GraphError("state " + output.name + " must be computed by " + graph_.name() + ", and only once");
    }
  }
}

Region ProgramPlan::state(const std::string& name, std::size_t bytes) {
  std::shared_ptr<const State> shared = resources_.states[name].lock();
  if (!shared) {
    shared = std::make_shared<State>(State{device().allocate(bytes, "the state " + name), bytes});
    resources_.states[name] = shared;
  }
  if (shared->bytes != bytes) throw GraphError("state " + name + " has two sizes");
  states_.push_back(shared);
  return shared->buffer.region();
}

// Constants are many and small, so they share buffers. Each is followed by zeros up to the alignment.
Region ProgramPlan::constant(Bytes bytes) {
  constexpr std::size_t kBufferBytes = 1 << 20;
  const auto size = static_cast<std::size_t>(round_up(std::ssize(bytes), kAlignment));
  if (constants_.empty() || constants_used_ + size > constants_.back().size()) {
    constants_.push_back(device().allocate(std::max(size, kBufferBytes), "the constants of " + graph_.name()));
    constants_used_ = 0;
  }
  const Region region = constants_.back().region() + constants_used_;
  constants_used_ += size;
  device().write(region, bytes);
  return region;
}

Region ProgramPlan::weight(const Weight& weight, const RowOrder& order) {
  return weights_.emplace_back(resources_.weights.claim(weight, order))->buffer.region();
}

const Node* ProgramPlan::input_behind(const Value& value) const {
  const Placement& place = memory_[value];
  return place.kind == Placement::Kind::input ? place.owner.node.get() : nullptr;
}

Region ProgramPlan::fixed_region(const Value& value) const { return regions_.at(memory_[value].owner); }

}  // namespace windlass::gpu
