#include "gpu/program/program.h"

#include <algorithm>
#include <future>

#include "gpu/program/run_recorder.h"
#include "gpu/start/kernel_checks.h"

namespace windlass::gpu {
namespace {

bool has_work(const Node& node, const Extents& extents) {
  const bool only_writes = node.outputs.front().dtype == DType::order;
  if (only_writes) return node.inputs.front().type().elements(extents) > 0;
  return std::ranges::any_of(node.outputs, [&](const TensorType& type) { return type.elements(extents) > 0; });
}

class OpenClProgram final : public Program {
 public:
  OpenClProgram(Resources& resources, const Graph& graph, const Extents& bounds)
      : resources_(resources), plan_(resources, graph, bounds) {
    for (const Output& output : graph.outputs()) {
      if (output.kind == Output::Kind::host) host_outputs_.push_back(output.value);
    }
    for (const NodePtr& node : graph.nodes()) {
      for (const TensorType& type : node->outputs) {
        for (const Dim& dim : type.shape) symbols_.insert(dim.symbol);
      }
    }
    // Pinning takes milliseconds, which a usual run should not have to wait for.
    const std::size_t usual_upload = std::min<std::size_t>(plan_.uploads().size(), kUsualUploadBytes);
    while (staging_.size() < kStagingBuffers) staging_.emplace_back(resources.device).acquire(usual_upload);
    while (results_.size() < kDepth) results_.push_back({HostBuffer(resources.device), {}});
  }

  void enqueue(const Run& run) override {
    const Graph& graph = plan_.graph();
    const int end_stage = std::min(run.end_stage, graph.stage_count());
    const bool delivers = end_stage == graph.stage_count() && !host_outputs_.empty();
    check_bounds(run.extents);
    if (delivers && delivered_ - collected_ == kDepth)
      throw GraphError(graph.name() + " has too many uncollected runs");

    RunRecorder recorder(resources_, plan_, run);
    for (std::size_t i = graph.stage_begin(run.first_stage); i < graph.stage_begin(end_stage); ++i) {
      if (plan_.step(i) && has_work(*graph.nodes()[i], run.extents)) plan_.step(i)(recorder);
    }
    std::vector<Region> outputs;
    for (std::size_t i = 0; delivers && i < host_outputs_.size(); ++i)
      outputs.push_back(recorder.region(host_outputs_[i]));
    recorder.submit(staging_[runs_++ % staging_.size()]);
    if (delivers) start_reading(outputs, run.extents);
  }

  std::span<const Bytes> collect() override {
    if (collected_ == delivered_) throw GraphError(plan_.graph().name() + " has no run to collect");
    Result& result = results_[collected_++ % kDepth];
    result.memory.acquire();
    return result.outputs;
  }

 private:
  // A buffer is reused only once the device has read it, and a run may be cut into several calls.
  static constexpr std::size_t kStagingBuffers = 2 * kDepth;
  static constexpr std::size_t kUsualUploadBytes = 8 << 20;

  struct Result {
    HostBuffer memory;
    std::vector<Bytes> outputs;
  };

  void check_bounds(const Extents& extents) const {
    for (const Symbol symbol : symbols_) {
      if (extents[symbol] <= plan_.bounds()[symbol]) continue;
      throw GraphError(plan_.graph().name() + " exceeds its bounds: " + std::to_string(extents[symbol]) + " " +
                       std::string(name_of(symbol)) + ", planned for " + std::to_string(plan_.bounds()[symbol]));
    }
  }

  void start_reading(std::span<const Region> outputs, const Extents& extents) {
    std::vector<std::size_t> offsets{0};
    for (const Value& output : host_outputs_) {
      offsets.push_back(offsets.back() + round_up(output.type().bytes(extents), ProgramPlan::kAlignment));
    }
    Result& result = results_[delivered_ % kDepth];
    const std::byte* memory = result.memory.acquire(offsets.back());
    result.outputs.clear();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::size_t bytes = host_outputs_[i].type().bytes(extents);
      result.memory.receive(outputs[i], offsets[i], bytes);
      result.outputs.emplace_back(memory + offsets[i], bytes);
    }
    ++delivered_;
  }

  Resources& resources_;
  ProgramPlan plan_;
  std::vector<Value> host_outputs_;
  std::set<Symbol> symbols_;
  std::vector<HostBuffer> staging_;
  std::vector<Result> results_;
  std::size_t runs_ = 0;
  std::size_t delivered_ = 0;
  std::size_t collected_ = 0;
};

}  // namespace

std::unique_ptr<Program> compile_program(Resources& resources, const Graph& graph, const Extents& bounds,
                                         const std::function<void()>& ready_kernels) {
  auto program = std::make_unique<OpenClProgram>(resources, graph, bounds);
  auto kernels = std::async(std::launch::async, ready_kernels);
  resources.weights.upload();
  kernels.get();
  return program;
}

std::unique_ptr<Program> compile_with_fallback(Device& device, const std::function<std::unique_ptr<Program>()>& compile,
                                               const std::function<void(const std::string&)>& warn) {
  const auto step_down = [&](const std::string& fault, const std::exception& error) {
    const Tier failed = device.tier();
    if (failed == Tier::portable) return false;
    device.set_tier(failed == Tier::wgmma ? Tier::mma : Tier::portable);
    warn("the " + std::string(tier_name(failed)) + " kernels " + fault + ", so the " +
         std::string(tier_name(device.tier())) + " ones run: " + error.what());
    return true;
  };
  for (;;) {
    try {
      return compile();
    } catch (const BuildError& error) {
      if (!step_down("did not build", error)) throw;
    } catch (const CheckFailed& error) {
      if (!step_down("failed their check", error)) throw;
    }
  }
}

}  // namespace windlass::gpu
