#include "gpu/runtime/kernel_library.h"

#include <bit>
#include <set>

#include "gpu/runtime/kernel_source.h"
#include "gpu/runtime/parallel.h"

namespace windlass::gpu {
namespace {

constexpr int kLeastGroupSize = 32;
constexpr cl_uint kNvidia = 0x10de;

KernelSpec program_of(KernelSpec spec) {
  spec.name.clear();
  return spec;
}

std::string binary_of(const cl::Program& program) {
  const auto binaries = program.getInfo<CL_PROGRAM_BINARIES>();
  return binaries.empty() ? std::string() : std::string(binaries.front().begin(), binaries.front().end());
}

// wgmma needs the target sm_90a, which no build option selects. NVIDIA's program binary is PTX text, though, so the
// source hides those instructions in comments, and they are uncovered here under the right target.
std::string retarget(std::string ptx) {
  constexpr std::string_view kTarget = ".target sm_90";
  constexpr std::string_view kHidden = "//@";
  constexpr std::string_view kEarlyExit = "exit; //@@";  // EXIT_UNTIL_RETARGETED in hopper.cl
  const std::size_t target = ptx.find(kTarget);
  if (target == std::string::npos) throw BuildError("the driver's program binary is not PTX for sm_90");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), "a");
  for (const std::string_view mark : {kEarlyExit, kHidden}) {
    for (std::size_t at = ptx.find(mark); at != std::string::npos; at = ptx.find(mark, at)) {
      ptx.replace(at, mark.size(), mark.size(), ' ');
    }
  }
  return ptx;
}

std::string limit_registers(std::string ptx, int registers) {
  const std::string limit = ".maxnreg " + std::to_string(registers) + "\n";
  for (std::size_t at = ptx.find(".reqntid"); at != std::string::npos; at = ptx.find(".reqntid", at + 1)) {
    ptx.insert(at, limit);
    at += limit.size();
  }
  return ptx;
}

}  // namespace

cl::Kernel& Kernel::built() {
  if (kernel_() == nullptr) kernel_ = library_.create(spec_);
  return kernel_;
}

int group_size(Kernel& kernel) {
  kernel.built();
  return kernel.spec().group_size;
}

const KernelSpec& spec_of(const Kernel& kernel) { return kernel.spec(); }

// Drivers for CPUs keep a cache of their own, and asking them for a binary compiles even the kernels that never run.
KernelLibrary::KernelLibrary(cl::Context context, cl::Device device, const DeviceTraits& traits)
    : context_(std::move(context)),
      device_(std::move(device)),
      max_group_size_(static_cast<int>(std::bit_floor(static_cast<unsigned>(traits.max_group_size)))),
      driver_identity_(traits.name + " " + traits.driver_version + "\n"),
      cache_(traits.is_gpu ? ProgramCache::usual_folder() : std::filesystem::path()) {}

Kernel& KernelLibrary::find(const KernelSpec& spec) {
  if (const auto known = kernels_.find(spec); known != kernels_.end()) return known->second;
  KernelSpec fitted = spec;
  if (spec.tier == Tier::portable) fitted.group_size = std::min(spec.group_size, max_group_size_);
  return kernels_.try_emplace(spec, *this, std::move(fitted)).first->second;
}

std::vector<KernelSpec> KernelLibrary::unbuilt(Tier highest) const {
  std::set<KernelSpec> missing;
  for (const auto& [asked, kernel] : kernels_) {
    KernelSpec spec = program_of(kernel.spec());
    if (spec.tier <= highest && !programs_.contains(spec)) missing.insert(std::move(spec));
  }
  return {missing.begin(), missing.end()};
}

std::vector<KernelSpec> KernelLibrary::uncached(Tier highest) const {
  if (!cache_.is_enabled()) return {};
  std::multimap<std::size_t, KernelSpec, std::greater<>> by_length;
  for (const KernelSpec& spec : unbuilt(highest)) {
    const std::string source = kernel_source(spec);
    if (!cache_.load(driver_identity_ + source)) by_length.emplace(source.size(), spec);
  }
  std::vector<KernelSpec> specs;
  for (auto& [length, spec] : by_length) specs.push_back(std::move(spec));
  return specs;
}

void KernelLibrary::build_all(Tier highest) {
  const std::vector<KernelSpec> specs = unbuilt(highest);
  std::vector<cl::Program> built(specs.size());
  parallel_for(specs.size(), [&](std::size_t i, std::size_t) { built[i] = build(specs[i]); });
  for (std::size_t i = 0; i < specs.size(); ++i) programs_[specs[i]] = built[i];
}

cl::Kernel KernelLibrary::create(KernelSpec& spec) {
  for (;; spec.group_size /= 2) {
    const KernelSpec key = program_of(spec);
    if (!programs_.contains(key)) programs_.emplace(key, build(key));
    cl_int status = CL_SUCCESS;
    cl::Kernel kernel(programs_.at(key), spec.name.c_str(), &status);
    check(status, "find the kernel " + spec.name + " in " + spec.file);
    if (spec.tier != Tier::portable) return kernel;
    // NVIDIA's driver reports a limit of 256 for any kernel, and runs larger groups all the same.
    if (device_.getInfo<CL_DEVICE_VENDOR_ID>() == kNvidia || spec.group_size <= kLeastGroupSize ||
        spec.group_size <= static_cast<int>(kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device_))) {
      return kernel;
    }
  }
}

cl::Program KernelLibrary::build(const KernelSpec& spec) const {
  const std::string source = kernel_source(spec);
  const std::string key = driver_identity_ + source;
  if (const auto binary = cache_.load(key)) {
    try {
      return load(*binary, spec);
    } catch (const BuildError&) {  // NOLINT(bugprone-empty-catch): it is built anew below
    }
  }
  cl::Program program = compile(cl::Program(context_, source), spec);
  if (spec.tier == Tier::wgmma || spec.max_registers > 0) {
    std::string ptx = binary_of(program);
    if (spec.tier == Tier::wgmma) ptx = retarget(std::move(ptx));
    if (spec.max_registers > 0) ptx = limit_registers(std::move(ptx), spec.max_registers);
    program = load(ptx, spec);
    cache_.store(key, ptx);
  } else if (cache_.is_enabled()) {
    cache_.store(key, binary_of(program));
  }
  return program;
}

cl::Program KernelLibrary::compile(const cl::Program& program, const KernelSpec& spec) const {
  const cl_int status = program.build({device_}, "-cl-std=CL1.2 -w");
  if (status == CL_SUCCESS) return program;
  throw BuildError("OpenCL could not build " + spec.file + " (error " + std::to_string(status) + "):\n" +
                   program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device_));
}

cl::Program KernelLibrary::load(const std::string& binary, const KernelSpec& spec) const {
  const cl::Program::Binaries binaries{{binary.begin(), binary.end()}};
  return compile(cl::Program(context_, {device_}, binaries), spec);
}

}  // namespace windlass::gpu
