#include "gpu/opencl_backend.h"

#include "gpu/program/limits.h"
#include "gpu/program/program.h"
#include "gpu/runtime/helper_processes.h"
#include "gpu/start/kernel_checks.h"
#include "gpu/start/kernel_jobs.h"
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

// For a back end that only runs checks and fills the disk cache.
OpenClOptions bare_options(const gpu::KernelJob::Setting& setting) {
  return {.device = setting.device,
          .tier = std::string(tier_name(setting.tier)),
          .build_ahead = false,
          .batch_invariant = setting.policy.is_invariant};
}

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(OpenClOptions options)
      : options_(std::move(options)), resources_(options_.device, {options_.batch_invariant}) {
    resources_.device.share_host_memory(options_.host_memory_bytes);
    if (options_.pose_as_gpu) resources_.device.pose_as_gpu();
    const gpu::DeviceTraits& traits = resources_.device.traits();
    info_ = {.name = traits.name,
             .page_size = gpu::kPageTokens,
             .depth = gpu::kDepth,
             .uses_host_memory = traits.shares_host_memory};
    if (!options_.warn) options_.warn = [](const std::string&) {};
    resources_.device.set_tier(choose_tier(traits, options_.tier));
    if (resources_.device.tier() == Tier::wgmma) probe_persistence();
    describe_tier();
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
    if (options_.batch_invariant) gpu::require_invariance(graph);
    std::vector<SpotCheck> checks;
    if (options_.checks_kernels) checks = spot_checks_for(graph, resources_.cache.holds_fp8());
    const auto compile_in_tier = [&] {
      const std::vector<SpotCheck> pending = gpu::KernelChecks(resources_.device).pending(checks);
      return compile_program(resources_, graph, bounds, [&] { ready_kernels(pending); });
    };
    if (options_.tier != "auto") return compile_in_tier();
    auto program = compile_with_fallback(resources_.device, compile_in_tier, options_.warn);
    describe_tier();
    return program;
  }

  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    resources_.cache = {};  // first, since both may not fit
    resources_.cache = gpu::KvCache(resources_.device, layout, blocks);
  }

  void finish() override { resources_.device.finish(); }
  DeviceLimits measure_limits() override { return gpu::measure_limits(resources_); }
  std::vector<KernelTime> profile(const std::function<void()>& work) override {
    return resources_.device.profile(work);
  }

  void do_job(const gpu::KernelJob& job) {
    if (const auto* spec = std::get_if<gpu::KernelSpec>(&job.work)) {
      resources_.device.cache_program(*spec);
    } else {
      gpu::KernelChecks(resources_.device).run(*this, std::get<SpotCheck>(job.work));
    }
  }

 private:
  void probe_persistence() {
    gpu::Device& device = resources_.device;
    try {
      resources_.can_persist = options_.may_persist && gpu::PersistentKernel::is_resident_on(device);
    } catch (const gpu::BuildError& error) {
      if (options_.tier != "auto") throw;
      options_.warn(std::string("the wgmma kernels did not build, so the mma ones run: ") + error.what());
      device.set_tier(Tier::mma);
      return;
    }
    if (resources_.can_persist) return;
    options_.warn("the persistent kernel cannot be resident, so small batches run as separate launches");
    // Those add in another order than wgmma does.
    if (!device.policy().reorders_for_few_rows()) device.set_tier(Tier::mma);
  }

  // Helpers do what they can, and the rest is done here.
  void ready_kernels(std::span<const SpotCheck> checks) {
    gpu::Device& device = resources_.device;
    // A CPU's driver is too slow to build kernels that may never run.
    const bool builds = options_.build_ahead && device.traits().is_gpu;
    const gpu::KernelJob::Setting setting{options_.device, device.tier(), device.policy()};
    std::vector<std::string> jobs;
    for (const SpotCheck& check : checks) jobs.push_back(gpu::encode({setting, check}));
    for (const gpu::KernelSpec& spec : builds ? device.uncached_programs() : std::vector<gpu::KernelSpec>())
      jobs.push_back(gpu::encode({setting, spec}));
    if (jobs.size() > 1) gpu::run_in_helpers(options_.helper_command, helpers_that_fit(), jobs);

    if (builds) device.build_kernels();
    const gpu::KernelChecks results(device);
    std::unique_ptr<Backend> tested;
    for (const SpotCheck& check : results.pending(checks)) {
      if (!tested) tested = make_opencl_backend(bare_options(setting));
      results.run(*tested, check);
    }
  }

  std::size_t helpers_that_fit() const {
    // Twice what one takes on an H100, mostly for its context there and for the compiler here.
    constexpr std::size_t kHelperBytes = std::size_t{1} << 30;
    if (options_.helpers < 2 || !gpu::ProgramCache(gpu::ProgramCache::usual_folder()).is_writable()) return 0;
    const std::size_t free = std::min(memory().total - memory().used, options_.host_memory_bytes);
    return std::min<std::size_t>(options_.helpers, free / kHelperBytes);
  }

  void describe_tier() {
    info_.kernels = tier_name(resources_.device.tier());
    info_.rounds_codes = resources_.device.tier() != Tier::portable;
  }

  OpenClOptions options_;
  gpu::Resources resources_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Backend> make_opencl_backend(const OpenClOptions& options) {
  return std::make_unique<OpenClBackend>(options);
}

void run_opencl_helper() {
  std::optional<OpenClBackend> backend;
  gpu::take_jobs([&](const std::string& message) {
    const gpu::KernelJob job = gpu::decode_job(message);
    if (!backend) backend.emplace(bare_options(job.setting));
    backend->do_job(job);
  });
}

}  // namespace windlass
