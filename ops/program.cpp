#include "ops/program.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "graph/attributes.h"
#include "graph/divisible.h"
#include "graph/memory_plan.h"
#include "graph/strided.h"
#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

std::vector<Weight> matrices_of(const Graph& graph) {
  std::vector<Weight> weights;
  for (const NodePtr& node : graph.nodes()) {
    if (const op::Linear* product = product_of(*node))
      std::ranges::move(product->weight.pieces(), back_inserter(weights));
    if (const auto* embed = node->as<op::Embed>()) weights.push_back(embed->table);
  }
  return weights;
}

std::string profile_name(const Node& node) {
  std::string name(name_of(node.op));
  const op::Linear* product = product_of(node);
  if (product != nullptr)
    name += " " + std::to_string(product->weight.rows()) + "x" + std::to_string(product->weight.columns());
  return name;
}

// Empty for nodes that only name memory.
Step make_any_step(const Site& site) {
  if (site.node.inputs.empty() || site.node.as<op::Reshape>()) return {};
  if (is_strided(site.node)) return make_strided_step(site);
  return std::visit(
      [&](const auto& operation) -> Step {
        if constexpr (requires { make_step(operation, site); }) return make_step(operation, site);
        throw GraphError("the CPU back end has no step for " + std::string(operation.kName));
      },
      site.node.op);
}

// A write has only an order edge for output, and is as large as its first input.
std::int64_t size_of_work(const Node& node, const Extents& extents) {
  const TensorType& sized = node.outputs[0].dtype == DType::order ? node.inputs[0].type() : node.outputs[0];
  return sized.elements(extents);
}

void check_within(const Extents& extents, const Extents& bounds) {
  for (std::size_t index = 0; index < kSymbolCount; ++index) {
    const auto symbol = static_cast<Symbol>(index);
    if (extents[symbol] > bounds[symbol]) {
      throw GraphError("a run has " + std::to_string(extents[symbol]) + " " + std::string(name_of(symbol)) +
                       ", but its program was compiled for " + std::to_string(bounds[symbol]));
    }
  }
}

bool is_divisible(const Node& node) { return node.as<op::Linear>() || node.as<op::SegmentAttention>(); }

double work_of(const Node& node, const Run& run) {
  constexpr double kPerElement = 16;  // of a pass over memory
  if (const auto* linear = node.as<op::Linear>()) {
    return static_cast<double>(node.inputs[0].type().rows(run.extents) * linear->weight.rows() *
                               linear->weight.columns());
  }
  const auto* segments = node.as<op::SegmentAttention>() ? node.inputs[3].node->as<op::Input>() : nullptr;
  if (segments == nullptr) return kPerElement * static_cast<double>(size_of_work(node, run.extents));
  const Bytes bytes = find_input(run.inputs, segments->name, node.inputs[3].type().bytes(run.extents));
  double pairs = 0;
  for (const SegmentRow& segment :
       std::span(reinterpret_cast<const SegmentRow*>(bytes.data()), bytes.size() / sizeof(SegmentRow))) {
    pairs += static_cast<double>(segment.count) * segment.count;
  }
  return pairs * static_cast<double>(2 * node.outputs[0].size(1) * node.outputs[0].size(2));
}

class CpuProgram final : public DivisibleProgram {
 public:
  CpuProgram(Device& device, const Graph& graph, const Extents& bounds)
      : device_(device), graph_(graph), bounds_(bounds), weights_(device.pack(matrices_of(graph))) {
    place_values(plan_memory(graph, bounds));
    for (const NodePtr& node : graph_.nodes()) {
      Site site{device, *node, bounds_, share_, {}, {}};
      for (const Value& input : node->inputs) site.inputs.push_back(buffer_of(input));
      for (int index = 0; index < std::ssize(node->outputs); ++index) site.outputs.push_back(buffer_of({node, index}));
      steps_.push_back(make_any_step(site));
    }
  }

  void enqueue(const Run& run) override {
    bind(run);
    share_ = {};
    const int end_stage = std::min(run.end_stage, graph_.stage_count());
    for (std::size_t i = graph_.stage_begin(run.first_stage); i < graph_.stage_begin(end_stage); ++i) {
      const Node& node = *graph_.nodes()[i];
      if (steps_[i] && size_of_work(node, run.extents) > 0) run_step(steps_[i], node, run.extents);
    }
    if (end_stage == graph_.stage_count()) copy_outputs(run.extents);
  }

  double work(const Run& run) const override {
    double total = 0;
    for (std::size_t i = 0; i < steps_.size(); ++i) total += steps_[i] ? work_of(*graph_.nodes()[i], run) : 0;
    return total;
  }

  // A node that cannot be divided runs in the share where it begins.
  void enqueue_shares(const Run& run, int shares) override {
    bind(run);
    const double each = work(run) / shares;
    const double from = each * run.first_stage;
    const double to = run.end_stage < shares ? each * run.end_stage : HUGE_VAL;
    double done = 0;
    for (std::size_t i = 0; i < steps_.size() && done < to; ++i) {
      const Node& node = *graph_.nodes()[i];
      const double size = steps_[i] ? work_of(node, run) : 0;
      if (size == 0) continue;
      share_ = {std::clamp((from - done) / size, 0.0, 1.0), std::min((to - done) / size, 1.0)};
      if (is_divisible(node) ? share_.from < 1 : done >= from) run_step(steps_[i], node, run.extents);
      done += size;
    }
    if (run.end_stage >= shares) copy_outputs(run.extents);
  }

  std::span<const Bytes> collect() override { return results_; }

 private:
  void bind(const Run& run) {
    check_within(run.extents, bounds_);
    for (const Value& input : inputs_) {
      const Bytes bytes = find_input(run.inputs, input.node->as<op::Input>()->name, input.type().bytes(run.extents));
      *addresses_.at(input) = const_cast<std::byte*>(bytes.data());  // no step writes to its inputs
    }
  }

  void place_values(const MemoryPlan& plan) {
    using enum Placement::Kind;
    std::byte* base = memory_.emplace_back(device_.allocate(plan.arena_bytes))->data();
    for (const auto& [value, place] : plan.places) {
      if (place.kind == none) continue;
      std::byte*& address = owners_[place.owner];
      addresses_[value] = &address;
      if (value != place.owner) continue;
      if (place.kind == arena) address = base + place.offset;
      if (place.kind == input) inputs_.push_back(value);
      if (place.kind == literal) address = literals_.emplace_back(literal_bytes(*value.node)).data();
      if (place.kind == state) address = memory_.emplace_back(device_.state(place.state, place.bytes))->data();
    }
  }

  Buffer buffer_of(const Value& value) const {
    return addresses_.contains(value) ? Buffer{addresses_.at(value), value.dtype()} : Buffer{};
  }

  void run_step(const Step& step, const Node& node, const Extents& extents) const {
    if (device_.times == nullptr) return step(extents);
    const auto start = std::chrono::steady_clock::now();
    step(extents);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    KernelTime& time = (*device_.times)[profile_name(node)];
    ++time.launches;
    time.seconds += elapsed.count();
  }

  // An output may lie in an input or a state, which need not last until it is collected.
  void copy_outputs(const Extents& extents) {
    copies_.resize(graph_.outputs().size());
    results_.clear();
    for (const Output& output : graph_.outputs()) {
      if (output.kind != Output::Kind::host) continue;
      const std::byte* data = *addresses_.at(output.value);
      std::vector<std::byte>& copy = copies_[results_.size()];
      copy.assign(data, data + output.value.type().bytes(extents));
      results_.emplace_back(copy);
    }
  }

  Device& device_;
  Graph graph_;
  Extents bounds_;
  Share share_;
  std::vector<std::shared_ptr<const PackedWeight>> weights_;
  std::vector<std::shared_ptr<const Mapping>> memory_;
  std::vector<std::vector<std::byte>> literals_;
  std::map<Value, std::byte*> owners_;
  std::map<Value, std::byte**> addresses_;
  std::vector<Value> inputs_;
  std::vector<Step> steps_;
  std::vector<std::vector<std::byte>> copies_;
  std::vector<Bytes> results_;
};

}  // namespace

std::unique_ptr<Program> compile_program(Device& device, const Graph& graph, const Extents& bounds) {
  return std::make_unique<CpuProgram>(device, graph, bounds);
}

}  // namespace windlass::cpu
