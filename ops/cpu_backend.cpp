#include "ops/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <set>

#include "graph/attributes.h"
#include "graph/repertoire.h"
#include "graph/rope_layout.h"
#include "ops/device.h"
#include "ops/instruction_sets.h"
#include "ops/machine.h"
#include "ops/program.h"

namespace windlass {
namespace cpu {
namespace {

const Repertoire& repertoire() {
  static const Repertoire kRepertoire{
      {"Input", 0, "name"},
      {"State", 0, "name"},
      {"Parameter", 0, "weight"},
      {"Constant", 0, "values"},
      {"Add", 2},
      {"Multiply", 2},
      {"Negate", 1},
      {"Activate", 1, "function=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh"},
      {"Clamp", 1, "low high"},
      {"Convert", 1},
      {"Reshape", 1},
      {"Transpose", 1, "axes"},
      {"Broadcast", 1},
      {"Slice", 1, "axis start stop step"},
      {"Split", 1, "axis parts"},
      {"VariadicSplit", 1, "axis lengths"},
      {"Concat", Repertoire::kAnyNumber, "axis"},
      {"Gather", 2, "axis"},
      {"Embed", 2, "table scale"},
      {"OverlayRows", 3, "add"},
      {"WriteRows", 3},
      {"Norm", 2, "kind=layer epsilon gain shift scale"},
      {"RopeTables", 2, "frequencies axis amplitude long_frequencies"},
      {"Rope", 3, "pairing=interleaved rotated_width table_width"},
      {"CacheWrite", 2, "layer part=values"},
      {"PagedAttention", 7, "layer kv_heads scale precision=f16|bf16 window sinks growth growth.gain growth.period"},
      {"GatedDelta", 6, "layer key_heads key_size taps log_decay step_bias norm.epsilon norm.gain"},
      {"SegmentAttention", 4, "scale precision=f16|bf16"},
      {"Linear", 6,
       "weight precision=f16|bf16 scale bias activation=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh gated gate_limit "
       "norm norm.kind=layer norm.epsilon norm.gain norm.shift "
       "rope rope.pairing=interleaved rope.rotated_width rope.table_width head_size "
       "sections.width sections.rotated sections.cache sections.cache.layer sections.cache.part=values "
       "sections.head_norm sections.head_norm.epsilon sections.head_norm.gain"},
      {"Route", 2, "top_k scoring=sigmoid bias normalise scale expert_scales"},
      {"ExpertLinear", 2,
       "experts product.weight product.precision=f16|bf16 product.scale product.sections.width "
       "product.activation=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh product.gated product.gate_limit product.bias "
       "product.norm product.norm.kind=layer product.norm.epsilon product.norm.gain product.norm.shift"},
      {"ExpertSum", 3, "precision=f16|bf16"},
      {"SetHistory", 3},
      {"Sample", 6, "usable_tokens"},
  };
  return kRepertoire;
}

// A strip is multiplied with one packed matrix, and ends only where a section, a gate or an expert does.
bool keeps_encodings_apart(const Node& node) {
  const op::Linear* product = product_of(node);
  if (product == nullptr || !product->weight.is_mixed()) return true;
  std::set<std::int64_t> ends;
  for (std::int64_t end = 0; end < product->weight.rows() && !product->sections.empty();) {
    for (const op::Section& section : product->sections) ends.insert(end += section.width);
  }
  std::int64_t end = 0;
  return std::ranges::all_of(product->weight.pieces(),
                             [&](const Weight& piece) { return ends.contains(end += piece.rows()); });
}

// `work` returns how much it did.
template <class Work>
double rate_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  const double amount = work();
  return amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A neighbour can only slow a try down.
double best_of_several(const std::function<double()>& measure) {
  constexpr int kTries = 8;
  double best = 0;
  for (int i = 0; i < kTries; ++i) best = std::max(best, measure());
  return best;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Machine& machine, const InstructionSet& set, int threads)
      : device_(*set.kernels, threads),
        info_{.name = machine.name + ", " + std::to_string(threads) + (threads == 1 ? " thread" : " threads"),
              .kernels = std::string(set.name),
              .page_size = kPageTokens},
        memory_(machine.memory) {}

  const DeviceInfo& device() const override { return info_; }
  MemoryInfo memory() const override { return {.total = memory_, .used = device_.used()}; }
  DType precision_for(DType weights) const override {
    return weights == DType::bf16 && device_.kernels.multiplies_bf16 ? DType::bf16 : DType::f32;
  }
  // E4M3 takes too many instructions to decode, so it gets the 8 bits that its activations get.
  Encoding holds_as(const Encoding& encoding) const override {
    const bool is_rounded_fp8 = encoding.rounds_activations() && encoding.coding->levels == Levels::fp8;
    return is_rounded_fp8 ? Encoding{encoding.type, coding::kQ8, true} : encoding;
  }
  bool supports(const Node& node) const override {
    if (const auto* embed = node.as<op::Embed>(); embed != nullptr && embed->table.is_mixed()) return false;
    if (!keeps_encodings_apart(node)) return false;
    return repertoire().covers(node) && (!node.as<op::Rope>() || rope_layout(node).has_value());
  }

  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    repertoire().require(graph, *this);
    return compile_program(device_, graph, bounds);
  }
  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    device_.allocate_cache(layout, blocks);
  }
  void finish() override {}

  DeviceLimits measure_limits() override {
    return {best_of_several(bandwidth_probe()), best_of_several([this] { return measure_arithmetic(); })};
  }

  std::function<double()> bandwidth_probe() override {
    constexpr std::size_t kPiece = 1 << 20;
    constexpr std::size_t kBeyondCaches = 1 << 30;
    const std::size_t pieces = std::min(kBeyondCaches, memory_ / 8) / kPiece;
    const auto block = std::make_shared<const Mapping>(pieces * kPiece, Mapping::Pages::huge);
    device_.pool.for_each(pieces,
                          [&](std::int64_t piece, int) { std::memset(block->data() + piece * kPiece, 0, kPiece); });
    return [this, block, pieces] {
      return rate_of([&] {
        device_.pool.for_each(pieces, [&](std::int64_t piece, int) {
          device_.kernels.read_memory(block->data() + piece * kPiece, kPiece);
        });
        return static_cast<double>(block->size());
      });
    };
  }

  std::vector<KernelTime> profile(const std::function<void()>& work) override {
    std::map<std::string, KernelTime> times;
    device_.times = &times;
    const std::unique_ptr<Device, void (*)(Device*)> stop(&device_, [](Device* device) { device->times = nullptr; });
    work();
    std::vector<KernelTime> list;
    list.reserve(times.size());
    for (const auto& [name, time] : times) list.push_back({name, time.launches, time.seconds});
    std::ranges::sort(list, std::greater(), &KernelTime::seconds);
    return list;
  }

 private:
  double measure_arithmetic() {
    constexpr std::int64_t kRounds = 100'000;
    constexpr std::int64_t kTasksPerThread = 100;
    return rate_of([&] {
      std::atomic<double> operations = 0;
      device_.pool.for_each(kTasksPerThread * device_.pool.size(),
                            [&](std::int64_t, int) { operations += device_.kernels.multiply_add(kRounds); });
      return operations.load();
    });
  }

  Device device_;
  DeviceInfo info_;
  std::size_t memory_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  const char* forced = std::getenv("WINDLASS_ISA");
  const cpu::InstructionSet set = cpu::choose_instruction_set(
      options.instruction_set.empty() && forced != nullptr ? forced : options.instruction_set);
  const cpu::Machine machine = cpu::describe_machine(cpu::read_container_limits());
  return std::make_unique<cpu::CpuBackend>(machine, set, options.threads > 0 ? options.threads : machine.cores);
}

}  // namespace windlass
