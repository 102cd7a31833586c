#include "graph/reference/reference_backend.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "graph/memory_plan.h"
#include "graph/reference/tensor.h"

namespace windlass {
namespace {

using reference::Cache;
using reference::Tensor;
using TensorPtr = std::shared_ptr<Tensor>;

// i32 goes through neither f32 nor convert(), which would lose its low bits.
void read_elements(Bytes bytes, DType type, Tensor& tensor) {
  const auto read_as = [&]<class T>(std::vector<T> values, DType as) {
    convert(bytes.data(), type, values.data(), as, values.size());
    std::ranges::copy(values, tensor.data.begin());
  };
  if (type == DType::i32) return read_as(std::vector<std::int32_t>(tensor.data.size()), DType::i32);
  read_as(std::vector<float>(tensor.data.size()), DType::f32);
}

std::vector<std::byte> bytes_of(const Tensor& tensor, DType type) {
  std::vector<std::byte> bytes(tensor.data.size() * size_of(type));
  const auto write_from = [&](const auto& values, DType as) {
    convert(values.data(), as, bytes.data(), type, values.size());
  };
  if (type == DType::i32) {
    write_from(std::vector<std::int32_t>(tensor.data.begin(), tensor.data.end()), DType::i32);
  } else {
    write_from(std::vector<float>(tensor.data.begin(), tensor.data.end()), DType::f32);
  }
  return bytes;
}

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(Graph graph, const Extents& bounds, std::map<std::string, TensorPtr> states, Cache& cache,
                   bool rounds_codes)
      : graph_(std::move(graph)),
        bounds_(bounds),
        states_(std::move(states)),
        cache_(cache),
        rounds_codes_(rounds_codes) {}

  void enqueue(const Run& run) override {
    const int end_stage = std::min(run.end_stage, graph_.stage_count());
    for (std::size_t i = graph_.stage_begin(run.first_stage); i < graph_.stage_begin(end_stage); ++i) {
      evaluate(graph_.nodes()[i], run);
    }
    if (end_stage == graph_.stage_count()) deliver_outputs();
  }

  std::span<const Bytes> collect() override {
    if (uncollected_.empty()) throw GraphError(graph_.name() + " has no run to collect");
    collected_ = std::move(uncollected_.front());
    uncollected_.pop_front();
    views_.assign(collected_.begin(), collected_.end());
    return views_;
  }

 private:
  void evaluate(const NodePtr& node, const Run& run) {
    reference::Call call{*node, {}, {}, cache_, rounds_codes_};
    for (const Value& input : node->inputs) call.inputs.push_back(input ? values_.at(input).get() : nullptr);
    for (int i = 0; i < std::ssize(node->outputs); ++i) {
      const TensorType& type = node->outputs[i];
      if (type.elements(run.extents) > type.elements(bounds_))
        throw GraphError(to_string(type) + " exceeds its bounds");
      call.outputs.push_back((values_[{node, i}] = allocate(*node, type, run.extents)).get());
    }
    const bool writes_rows = node->as<op::CacheWrite>() || node->as<op::Linear>();
    if (writes_rows ? call.in().data.empty() : call.out().data.empty()) return;
    if (node->as<op::State>()) return;

    std::visit([&](const auto& attributes) { compute(attributes, call, run); }, node->op);
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      for (double& value : call.outputs[i]->data) value = reference::rounded(node->outputs[i].dtype, value);
    }
  }

  // A state is the stored tensor itself or, where a run uses only its first rows, a copy of those.
  TensorPtr allocate(const Node& node, const TensorType& type, const Extents& extents) const {
    const auto* named = node.as<op::State>();
    if (!named) return std::make_shared<Tensor>(type, extents);
    const TensorPtr& stored = states_.at(named->name);
    if (type.elements(extents) == std::ssize(stored->data)) return stored;
    auto first_rows = std::make_shared<Tensor>(type, extents);
    std::copy_n(stored->data.begin(), first_rows->data.size(), first_rows->data.begin());
    return first_rows;
  }

  template <class O>
  static void compute(const O& attributes, const reference::Call& call, const Run& run) {
    const TensorType& type = call.node.outputs.front();
    if constexpr (std::is_same_v<O, op::Input>) {
      read_elements(find_input(run.inputs, attributes.name, type.bytes(run.extents)), type.dtype, call.out());
    } else if constexpr (std::is_same_v<O, op::Constant> || std::is_same_v<O, op::Parameter>) {
      read_elements(literal_bytes(call.node), type.dtype, call.out());
    } else if constexpr (!std::is_same_v<O, op::State>) {
      reference::compute(attributes, call);
    }
  }

  void deliver_outputs() {
    std::vector<std::vector<std::byte>> results;
    for (const Output& output : graph_.outputs()) {
      const Tensor& tensor = *values_.at(output.value);
      if (output.kind == Output::Kind::host) results.push_back(bytes_of(tensor, output.value.dtype()));
      if (output.kind == Output::Kind::state) std::ranges::copy(tensor.data, states_.at(output.name)->data.begin());
    }
    if (!results.empty()) uncollected_.push_back(std::move(results));
    values_.clear();
  }

  Graph graph_;
  Extents bounds_;
  std::map<std::string, TensorPtr> states_;
  Cache& cache_;
  bool rounds_codes_;
  std::map<Value, TensorPtr> values_;
  std::deque<std::vector<std::vector<std::byte>>> uncollected_;
  std::vector<std::vector<std::byte>> collected_;
  std::vector<Bytes> views_;
};

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend(int page_size, bool rounds_codes)
      : device_{.name = "reference", .kernels = "plain", .page_size = page_size, .rounds_codes = rounds_codes} {}

  const DeviceInfo& device() const override { return device_; }
  // It allocates as it goes, so this only gives an engine a budget to plan with.
  MemoryInfo memory() const override { return {.total = std::size_t{1} << 30}; }
  bool supports(const Node&) const override { return true; }
  void finish() override {}

  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    cache_ = {layout, device_.page_size, blocks};
  }

  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    std::map<std::string, TensorPtr> states;
    const auto share = [&](const std::string& name, const TensorType& type) {
      TensorPtr tensor = states_[name].lock();
      if (!tensor) states_[name] = tensor = std::make_shared<Tensor>(type, bounds);
      if (std::ssize(tensor->data) != type.elements(bounds)) throw GraphError("state " + name + " has two sizes");
      states[name] = tensor;
    };
    for (const NodePtr& node : graph.nodes()) {
      if (const auto* named = node->as<op::State>()) share(named->name, node->outputs.front());
    }
    for (const Output& output : graph.outputs()) {
      if (output.kind == Output::Kind::state) share(output.name, output.value.type());
    }
    return std::make_unique<ReferenceProgram>(graph, bounds, std::move(states), cache_, device_.rounds_codes);
  }

 private:
  DeviceInfo device_;
  Cache cache_;
  std::map<std::string, std::weak_ptr<Tensor>> states_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(int page_size, bool rounds_codes) {
  return std::make_unique<ReferenceBackend>(page_size, rounds_codes);
}

}  // namespace windlass
