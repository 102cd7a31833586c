// Pinned host memory, which the device copies to and from while the host goes on. Copies take their turn in the
// device's queue, whichever thread starts them.
#pragma once

#include "gpu/runtime/device.h"

namespace windlass::gpu {

class HostBuffer {
 public:
  explicit HostBuffer(Device& device);
  HostBuffer(HostBuffer&&) noexcept;
  ~HostBuffer();

  // Waits for the copies in flight, and returns at least `bytes`. Growing loses the contents.
  std::byte* acquire(std::size_t bytes = 0);
  // Each starts a copy.
  void send(std::size_t bytes, Region to);
  void receive(Region from, std::size_t offset, std::size_t bytes);

 private:
  struct Pinned;
  std::unique_ptr<Pinned> pinned_;
};

}  // namespace windlass::gpu
