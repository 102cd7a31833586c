// The one file of the server that names the back ends.
#include <algorithm>

#include "gpu/opencl_backend.h"
#include "graph/device_unfit.h"
#include "ops/cpu_backend.h"
#include "ops/machine.h"
#include "server/loading/model_flags.h"
#include "server/support/log.h"

namespace windlass {
namespace {

constexpr std::string_view kHelperArgument = "--as-kernel-helper";

std::unique_ptr<Backend> open_opencl(int index, const DeviceOptions& options) {
  const cpu::Machine host = cpu::describe_machine(cpu::read_container_limits());
  const int cores = options.threads > 0 ? options.threads : host.cores;
  return make_opencl_backend({.device = index,
                              .tier = options.gpu_tier,
                              .build_ahead = options.build_ahead,
                              .warn = log_warning,
                              .checks_kernels = options.checks_kernels,
                              .batch_invariant = options.batch_invariant,
                              .host_memory_bytes = host.memory,
                              .helper_command = {"/proc/self/exe", std::string(kHelperArgument)},
                              .helpers = cores});
}

// Real GPUs come first in the list, so one index serves both kinds.
std::int64_t count_devices(bool real_gpus_only) {
  return std::ranges::count_if(list_opencl_devices(),
                               [&](const OpenClDevice& device) { return device.is_gpu || !real_gpus_only; });
}

}  // namespace

std::vector<AvailableDevice> available_devices() {
  const auto cpu = make_cpu_backend({});
  std::vector<AvailableDevice> devices{{"cpu", cpu->device().name, cpu->memory().total, {cpu->device().kernels}}};
  int index = 0;
  for (const OpenClDevice& device : list_opencl_devices()) {
    const std::string option = (device.is_gpu ? "gpu:" : "opencl:") + std::to_string(index);
    devices.push_back({option, device.name, device.memory_bytes, opencl_tiers(index++)});
  }
  return devices;
}

std::unique_ptr<Backend> make_backend(const DeviceOptions& options) {
  const std::string& device = options.device;
  if (device == "auto" && count_devices(true) > 0) return open_opencl(0, options);
  if (device == "auto" || device == "cpu") return make_cpu_backend({.threads = options.threads});

  const std::size_t colon = device.find(':');
  const std::string kind = device.substr(0, colon);
  if (kind != "gpu" && kind != "opencl") {
    throw std::invalid_argument("--device: '" + device + "' is not auto, cpu, gpu[:N] or opencl[:N]");
  }
  const int index = colon == std::string::npos ? 0 : parse_as<int>(device.substr(colon + 1));
  const std::int64_t count = count_devices(kind == "gpu");
  if (index < 0 || index >= count) {
    throw std::runtime_error("--device " + device + ": this machine has " + std::to_string(count) +
                             (kind == "gpu" ? " GPUs" : " OpenCL devices") + "; `windlass devices` lists them");
  }
  return open_opencl(index, options);
}

void start_on_device(const DeviceOptions& options, const std::function<void(std::unique_ptr<Backend>)>& start,
                     const std::function<void(const std::string&)>& warn) {
  try {
    start(make_backend(options));
  } catch (const DeviceUnfit& error) {
    if (options.device != "auto" || count_devices(true) == 0) throw;
    warn(std::string("the model runs on the CPU, since ") + error.what());
    start(make_cpu_backend({.threads = options.threads}));
  }
}

std::optional<int> run_as_kernel_helper(int argc, const char* const* argv) {
  if (argc != 2 || argv[1] != kHelperArgument) return {};
  try {
    run_opencl_helper();
  } catch (const std::exception&) {
    return 1;  // its parent will meet the same fault, and say so
  }
  return 0;
}

}  // namespace windlass
