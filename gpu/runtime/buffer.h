// Device memory. This header, like every other that steps include, hides OpenCL's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace windlass::gpu {

struct Allocation;

// A place in device memory. A kernel takes it as two arguments, declared with REGION in common.cl.
// A default-constructed region is absent, and the kernel must not touch it.
struct Region {
  const Allocation* allocation = nullptr;
  std::uint64_t offset = 0;

  explicit operator bool() const { return allocation != nullptr; }
  bool operator==(const Region&) const = default;
  Region operator+(std::uint64_t bytes) const { return {allocation, offset + bytes}; }
};

// Owns an allocation, together with its copies.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::shared_ptr<const Allocation> allocation) : allocation_(std::move(allocation)) {}

  explicit operator bool() const { return allocation_ != nullptr; }
  Region region() const { return {allocation_.get(), 0}; }
  std::size_t size() const;

 private:
  std::shared_ptr<const Allocation> allocation_;
};

}  // namespace windlass::gpu
