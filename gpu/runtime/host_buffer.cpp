#include "gpu/runtime/host_buffer.h"

#include <bit>

#include "gpu/runtime/driver.h"

namespace windlass::gpu {

struct HostBuffer::Pinned {
  Driver& driver;
  cl::Buffer buffer{};
  std::byte* data = nullptr;
  std::size_t capacity = 0;
  cl::Event last_copy{};

  void unmap() {
    if (data == nullptr) return;
    driver.queue.enqueueUnmapMemObject(buffer, data);
    driver.queue.finish();
    data = nullptr;
    capacity = 0;
  }

  void map(std::size_t bytes) {
    cl_int status = CL_SUCCESS;
    buffer = cl::Buffer(driver.context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, nullptr, &status);
    check(status, "allocate host memory");
    data = static_cast<std::byte*>(driver.queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes,
                                                                 nullptr, nullptr, &status));
    check(status, "pin host memory");
    capacity = bytes;
  }
};

HostBuffer::HostBuffer(Device& device) : pinned_(std::make_unique<Pinned>(Pinned{device.driver()})) {}

HostBuffer::HostBuffer(HostBuffer&&) noexcept = default;

HostBuffer::~HostBuffer() {
  if (pinned_) pinned_->unmap();
}

std::byte* HostBuffer::acquire(std::size_t bytes) {
  // Growing stalls the queue, so it starts well above a usual step's needs.
  constexpr std::size_t kLeastBytes = 1 << 20;
  if (pinned_->last_copy() != nullptr) check(pinned_->last_copy.wait(), "finish a run");
  if (bytes > pinned_->capacity) {
    pinned_->unmap();
    pinned_->map(std::bit_ceil(std::max(bytes, kLeastBytes)));
  }
  return pinned_->data;
}

void HostBuffer::send(std::size_t bytes, Region to) {
  if (bytes == 0) return;
  check(pinned_->driver.queue.enqueueWriteBuffer(to.allocation->buffer, CL_FALSE, to.offset, bytes, pinned_->data,
                                                 nullptr, &pinned_->last_copy),
        "write to the device");
}

void HostBuffer::receive(Region from, std::size_t offset, std::size_t bytes) {
  if (bytes == 0) return;
  check(pinned_->driver.queue.enqueueReadBuffer(from.allocation->buffer, CL_FALSE, from.offset, bytes,
                                                pinned_->data + offset, nullptr, &pinned_->last_copy),
        "read from the device");
  check(pinned_->driver.queue.flush(), "start its work");
}

}  // namespace windlass::gpu
