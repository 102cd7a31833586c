// The OpenCL objects behind a Device.
#pragma once

#include <deque>
#include <optional>

#include "gpu/runtime/kernel_library.h"

namespace windlass::gpu {

struct Allocation {
  cl::Buffer buffer;
  std::size_t bytes = 0;
  mutable std::uint64_t address = 0;  // 0 until asked for
};

struct TimedLaunch {
  std::vector<std::string> parts;
  cl::Event event;
  std::vector<std::uint64_t> clock;  // empty if there is one part
};

struct Driver {
  explicit Driver(int index);
  cl::CommandQueue make_queue(cl_command_queue_properties properties = 0) const;

  cl::Device device;
  DeviceTraits traits;
  cl::Context context;
  cl::CommandQueue queue;
  KernelLibrary kernels;
  std::size_t allocated_bytes = 0;
  std::optional<std::deque<TimedLaunch>> timed;  // present while profiling
};

}  // namespace windlass::gpu
