// The OpenCL back end.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace windlass {

struct OpenClDevice {
  std::string name;
  std::string platform;
  bool is_gpu = false;
  std::size_t memory_bytes = 0;
};

// Real GPUs come first. Empty if no driver is installed.
std::vector<OpenClDevice> list_opencl_devices();

struct OpenClOptions {
  int device = 0;             // an index into list_opencl_devices()
  std::string tier = "auto";  // or one of opencl_tiers()
  // Otherwise each kernel is built at its first launch, which suits checks, since they launch few.
  bool build_ahead = true;
  std::function<void(const std::string&)> warn{};
  // For tests. A CPU otherwise gets fewer and more general builds of the portable kernels than a GPU does.
  bool pose_as_gpu = false;
  bool may_persist = true;  // for tests too: otherwise it runs as if the persistent kernel could not be resident
  // Whether compiling runs spot checks of the kernels, and throws DeviceUnfit if no tier passes.
  bool checks_kernels = false;
  bool batch_invariant = false;
  std::size_t host_memory_bytes = std::numeric_limits<std::size_t>::max();
  // A command that calls run_opencl_helper(), and how many may build and check kernels at once.
  std::vector<std::string> helper_command{};
  int helpers = 0;
};

// The tiers this device can run, fastest first.
std::vector<std::string> opencl_tiers(int device);

std::unique_ptr<Backend> make_opencl_backend(const OpenClOptions& options = {});

// Does the jobs that come on the standard input.
void run_opencl_helper();

}  // namespace windlass
