#include "gpu/opencl_backend.h"

#include "gpu/limits.h"
#include "gpu/program.h"
#include "gpu/steps/persistent_kernel.h"
#include "graph/repertoire.h"
#include "graph/rope_layout.h"

namespace windlass {
namespace {

using gpu::Tier;

const Repertoire& repertoire() {
  static const Repertoire kRepertoire{
      {"Input", 0, "name"},
      {"State", 0, "name"},
      {"Parameter", 0, "weight"},
      {"Constant", 0, "values"},
      {"Add", 2},
      {"Multiply", 2},
      {"Negate", 1},
      {"Activate", 1, "function=silu|gelu|gelu_tanh|quick_gelu"},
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
      {"Norm", 1, "kind=layer epsilon gain shift"},
      {"RopeTables", 1, "frequencies axis"},
      {"Rope", 3, "pairing=interleaved rotated_width table_width"},
      {"CacheWrite", 2, "layer part=values"},
      {"PagedAttention", 5, "layer kv_heads scale precision=f16|bf16"},
      {"SegmentAttention", 4, "scale precision=f16|bf16"},
      {"Linear", 5,
       "weight precision=f16|bf16 scale bias activation=silu|gelu|gelu_tanh|quick_gelu gated "
       "norm norm.kind=layer norm.epsilon norm.gain norm.shift "
       "rope rope.pairing=interleaved rope.rotated_width rope.table_width head_size "
       "sections.width sections.rotated sections.cache sections.cache.layer sections.cache.part=values"},
      {"SetHistory", 3},
      {"Sample", 6, "usable_tokens"},
  };
  return kRepertoire;
}

Tier choose_tier(const gpu::DeviceTraits& traits, const std::string& name) {
  if (name == "auto") return traits.best_tier;
  std::string choices = "auto";
  for (const Tier tier : {Tier::wgmma, Tier::mma, Tier::portable}) {
    if (tier > traits.best_tier) continue;
    if (tier_name(tier) == name) return tier;
    choices += ", " + std::string(tier_name(tier));
  }
  throw std::runtime_error(traits.name + " has no GPU tier '" + name + "': choose from " + choices);
}

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(OpenClOptions options) : options_(std::move(options)), resources_(options_.device) {
    if (options_.pose_as_gpu) resources_.device.pose_as_gpu();
    const gpu::DeviceTraits& traits = resources_.device.traits();
    info_ = {.name = traits.name,
             .page_size = gpu::kPageTokens,
             .depth = gpu::kDepth,
             .uses_host_memory = traits.shares_host_memory};
    if (!options_.warn) options_.warn = [](const std::string&) {};
    resources_.device.set_tier(choose_tier(traits, options_.tier));
    info_.kernels = tier_name(resources_.device.tier());
    if (resources_.device.tier() != Tier::wgmma) return;
    resources_.can_persist = gpu::PersistentKernel::is_resident_on(resources_.device);
    if (!resources_.can_persist) {
      options_.warn("the persistent kernel cannot be resident, so small batches run as separate launches");
    }
  }

  const DeviceInfo& device() const override { return info_; }

  MemoryInfo memory() const override {
    return {resources_.device.traits().memory_bytes, resources_.device.allocated_bytes()};
  }

  DType precision_for(DType weights) const override { return weights; }

  bool supports(const Node& node) const override {
    if (!repertoire().covers(node)) return false;
    if (node.as<op::Rope>()) return rope_layout(node).has_value();
    const auto* linear = node.as<op::Linear>();
    return linear == nullptr || gpu::RowOrder::of(*linear).has_value();
  }

  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    repertoire().require(graph, *this);
    // A CPU's driver is too slow to build kernels that may never run.
    const bool ahead = options_.build_ahead && resources_.device.traits().is_gpu;
    const gpu::Building building = ahead ? gpu::Building::ahead : gpu::Building::on_need;
    if (options_.tier != "auto") return compile_program(resources_, graph, bounds, building);
    auto program = compile_with_fallback(resources_, graph, bounds, building, options_.warn);
    info_.kernels = tier_name(resources_.device.tier());
    return program;
  }

  void allocate_cache(const CacheShape& shape, std::int64_t pages) override {
    resources_.cache = {};  // first, since both may not fit
    resources_.cache = gpu::KvCache(resources_.device, shape, pages);
  }

  void finish() override { resources_.device.finish(); }
  DeviceLimits measure_limits() override { return gpu::measure_limits(resources_); }
  std::vector<KernelTime> profile(const std::function<void()>& work) override {
    return resources_.device.profile(work);
  }

 private:
  OpenClOptions options_;
  gpu::Resources resources_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Backend> make_opencl_backend(const OpenClOptions& options) {
  return std::make_unique<OpenClBackend>(options);
}

}  // namespace windlass
