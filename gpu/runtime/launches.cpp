#include "gpu/runtime/launches.h"

#include "gpu/runtime/driver.h"

namespace windlass::gpu {

void Launches::push(const Region& region) {
  arguments_.push_back({region.allocation, 0, 0});
  push_bytes(&region.offset, sizeof region.offset);
}

void Launches::push_bytes(const void* value, std::size_t size) {
  arguments_.push_back({nullptr, values_.size(), size});
  const auto* bytes = static_cast<const std::byte*>(value);
  values_.insert(values_.end(), bytes, bytes + size);
}

void Launches::describe(std::vector<std::string> parts, Region clock) {
  launches_.back().parts = std::move(parts);
  launches_.back().clock = clock;
}

void Launches::enqueue(Driver& driver, Launch& launch, std::size_t end_argument) {
  const std::string& name = launch.kernel->name();
  cl::Kernel& kernel = launch.kernel->built();
  for (std::size_t i = launch.first_argument; i < end_argument; ++i) {
    const Argument& argument = arguments_[i];
    const auto index = static_cast<cl_uint>(i - launch.first_argument);
    cl_mem buffer = argument.allocation != nullptr ? argument.allocation->buffer() : nullptr;
    const cl_int status = argument.size == 0 ? kernel.setArg(index, sizeof(cl_mem), static_cast<void*>(&buffer))
                                             : kernel.setArg(index, argument.size, &values_[argument.offset]);
    if (status != CL_SUCCESS) check(status, "set argument " + std::to_string(index) + " of " + name);
  }

  TimedLaunch* timed = driver.timed ? &driver.timed->emplace_back() : nullptr;
  const auto group = static_cast<std::size_t>(group_size(*launch.kernel));
  const cl::NDRange items(launch.grid.x * group, launch.grid.y, launch.grid.z);
  const cl_int status = driver.queue.enqueueNDRangeKernel(kernel, cl::NullRange, items, cl::NDRange(group, 1, 1),
                                                          nullptr, timed != nullptr ? &timed->event : nullptr);
  if (status != CL_SUCCESS) check(status, "launch " + name);
  if (timed == nullptr) return;

  timed->parts = launch.parts.empty() ? std::vector{name} : std::move(launch.parts);
  if (!launch.clock) return;
  timed->clock.resize(timed->parts.size() + 1);
  check(driver.queue.enqueueReadBuffer(launch.clock.allocation->buffer, CL_FALSE, launch.clock.offset,
                                       std::span(timed->clock).size_bytes(), timed->clock.data()),
        "read the clock of " + name);
}

void Launches::submit(Device& device) {
  for (std::size_t i = 0; i < launches_.size(); ++i) {
    const bool is_last = i + 1 == launches_.size();
    enqueue(device.driver(), launches_[i], is_last ? arguments_.size() : launches_[i + 1].first_argument);
  }
  clear();
  check(device.driver().queue.flush(), "start its work");
}

void Launches::clear() {
  launches_.clear();
  arguments_.clear();
  values_.clear();
}

}  // namespace windlass::gpu
