// One OpenCL device with its queue, memory and kernels.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "gpu/runtime/batch_policy.h"
#include "gpu/runtime/buffer.h"
#include "graph/backend.h"
#include "graph/device_unfit.h"

namespace windlass::gpu {

// Each tier may use the instructions of those before it. All share one layout of weights and cache, so that a back end
// can drop a tier at any time.
enum class Tier : std::uint8_t { portable, mma, wgmma };

constexpr std::string_view tier_name(Tier tier) {
  return tier == Tier::wgmma ? "wgmma" : tier == Tier::mma ? "mma" : "portable";
}

// A kernel that the driver refused. The message holds the build log.
class BuildError : public DeviceUnfit {
 public:
  using DeviceUnfit::DeviceUnfit;
};

struct KernelSpec {
  std::string file;  // under gpu/kernels; it may #include its neighbours
  std::string name;
  // Macros. Kernels that agree in everything but their name share one build.
  std::map<std::string, std::int64_t> defines{};
  // The macro GROUP, and the work-group size. In the portable tier it is halved until the device accepts it.
  int group_size = 256;
  // The macro TIER: the instructions the source uses. For wgmma, "//@" in inline PTX is removed before assembly.
  Tier tier = Tier::portable;
  int max_registers = 0;  // for each work-item, outside the portable tier; 0 leaves it to the assembler

  auto operator<=>(const KernelSpec&) const = default;
};

class Kernel;

// Builds the kernel if that has not happened yet.
int group_size(Kernel& kernel);
const KernelSpec& spec_of(const Kernel& kernel);

// A type as kernels name it: F32, F16, BF16, I32 or U8.
constexpr std::int32_t code_of(DType type) { return static_cast<std::int32_t>(type); }

struct DeviceTraits {
  std::string name;
  std::string driver_version;
  bool is_gpu = false;
  bool shares_host_memory = false;
  int units = 1;  // compute units
  int max_group_size = 1;
  std::size_t local_bytes = 0;  // as reported; the wgmma tier may declare 227 KiB
  std::size_t memory_bytes = 0;
  std::size_t max_buffer_bytes = 0;
  Tier best_tier = Tier::portable;
  bool imitates_tensor_cores = false;  // where a kernel for them has a portable twin
};

struct Driver;

class Device {
 public:
  // `index` counts as list_opencl_devices() does.
  explicit Device(int index, BatchPolicy policy = {});
  ~Device();

  const DeviceTraits& traits() const;
  // From now on the traits are those of a GPU with the usual local memory, so that steps choose its kernels.
  void pose_as_gpu();
  // If the device has no memory of its own, it gets no more than the host has.
  void share_host_memory(std::size_t host_bytes);
  const BatchPolicy& policy() const { return policy_; }
  Tier tier() const { return tier_; }
  void set_tier(Tier tier) { tier_ = tier; }

  // Zero-filled and resident. If it does not fit, DeviceUnfit names `purpose` and the sizes.
  Buffer allocate(std::size_t bytes, const std::string& purpose);
  std::size_t allocated_bytes() const;
  // Both wait for everything enqueued before them.
  void write(Region to, Bytes bytes);
  void read(Region from, std::span<std::byte> to);
  void finish();
  // The pointer that kernels see. OpenCL does not promise that it lasts between launches, but NVIDIA's driver keeps it.
  std::uint64_t address(Region region);

  // The same spec gives the same kernel, which lives as long as the device. It is built by build_kernels() or at its
  // first launch.
  Kernel& kernel(const KernelSpec& spec);
  // Builds every kernel named so far that the tier allows, in parallel. Throws BuildError.
  void build_kernels();
  // The programs of those that the disk cache lacks, slowest to build first. Empty if nothing can be cached.
  std::vector<KernelSpec> uncached_programs() const;
  // Builds one of those into the disk cache.
  void cache_program(const KernelSpec& spec) const;

  // Calls `work`, and returns the time of the launches it made, longest first.
  std::vector<KernelTime> profile(const std::function<void()>& work);
  bool is_profiling() const;

  Driver& driver() { return *driver_; }

 private:
  std::unique_ptr<Driver> driver_;
  BatchPolicy policy_;
  Tier tier_ = Tier::portable;
  Buffer address_cell_;
};

}  // namespace windlass::gpu
