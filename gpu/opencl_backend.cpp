#include "gpu/opencl_backend.h"

#include <cstdlib>

#include "gpu/limits.h"
#include "gpu/program.h"
#include "gpu/steps/persistent_kernel.h"
#include "gpu/support.h"

namespace windlass {
namespace {

using gpu::Tier;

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
    if (options_.untried_kernels) resources_.device.allow_untried();
    const gpu::DeviceTraits& traits = resources_.device.traits();
    info_ = {.name = traits.name,
             .page_size = gpu::kPageTokens,
             .depth = gpu::kDepth,
             .uses_host_memory = traits.shares_host_memory};
    if (!options_.warn) options_.warn = [](const std::string&) {};
    resources_.device.set_tier(choose_tier(traits, options_.tier));
    describe_tier();
    if (resources_.device.tier() != Tier::wgmma) return;
    resources_.can_persist = gpu::PersistentKernel::is_resident_on(resources_.device);
    if (!resources_.can_persist) {
      options_.warn("the persistent kernel cannot be resident, so small batches run as separate launches");
    }
  }

  const DeviceInfo& device() const override { return info_; }

  MemoryInfo memory() const override {
    const gpu::Device& device = resources_.device;
    return {device.traits().memory_bytes, device.allocated_bytes(), device.traits().max_buffer_bytes};
  }

  DType precision_for(DType weights) const override { return weights; }

  bool supports(const Node& node) const override { return gpu::supports(node); }

  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    gpu::repertoire().require(graph, *this);
    // A CPU's driver is too slow to build kernels that may never run.
    const bool ahead = options_.build_ahead && resources_.device.traits().is_gpu;
    const gpu::Building building = ahead ? gpu::Building::ahead : gpu::Building::on_need;
    if (options_.tier != "auto") return compile_program(resources_, graph, bounds, building);
    auto program = compile_with_fallback(resources_, graph, bounds, building, options_.warn);
    describe_tier();
    return program;
  }

  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    const bool has_fp8 =
        std::ranges::any_of(layout.layers, [](const CacheLayer& layer) { return layer.page.type == DType::fp8; });
    if (has_fp8 && resources_.device.tier() != gpu::Tier::portable)
      throw GraphError(
          "the tensor-core kernels do not read an fp8 KV cache: leave out --kv-cache-dtype, or add --gpu-tier "
          "portable");
    resources_.cache = {};  // first, since both may not fit
    resources_.cache = gpu::KvCache(resources_.device, layout, blocks);
  }

  void finish() override { resources_.device.finish(); }
  DeviceLimits measure_limits() override { return gpu::measure_limits(resources_); }
  std::vector<KernelTime> profile(const std::function<void()>& work) override {
    return resources_.device.profile(work);
  }

 private:
  void describe_tier() {
    info_.kernels = tier_name(resources_.device.tier());
    info_.rounds_codes = resources_.device.tier() != Tier::portable;
  }

  OpenClOptions options_;
  gpu::Resources resources_;
  DeviceInfo info_;
};

}  // namespace

bool asks_for_untried_kernels() {
  const char* value = std::getenv("WINDLASS_GPU_UNTRIED_KERNELS");
  return value != nullptr && std::string_view(value) == "1";
}

std::unique_ptr<Backend> make_opencl_backend(const OpenClOptions& options) {
  return std::make_unique<OpenClBackend>(options);
}

}  // namespace windlass
