// Kernel launches, recorded first and then sent to the device together.
#pragma once

#include <array>
#include <type_traits>
#include <vector>

#include "gpu/runtime/device.h"

namespace windlass::gpu {

// Counts work-groups, not work-items.
struct Grid {
  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;
};

class Launches {
 public:
  // An argument is a Region, or a value with the size of the kernel's parameter. An empty grid launches nothing.
  template <class... Arguments>
  void add(Kernel& kernel, Grid grid, const Arguments&... arguments) {
    if (grid.x * grid.y * grid.z == 0) return;
    launches_.push_back({&kernel, grid, arguments_.size()});
    (push(arguments), ...);
  }

  // Names the latest launch in profiles. One of several parts writes a 64-bit clock reading to `clock` as it starts,
  // and after each part.
  void describe(std::vector<std::string> parts, Region clock = {});

  // Enqueues them in order, and forgets them.
  void submit(Device& device);
  void clear();

 private:
  struct Launch {
    Kernel* kernel;
    Grid grid;
    std::size_t first_argument;
    std::vector<std::string> parts{};
    Region clock{};
  };
  struct Argument {
    const Allocation* allocation;
    std::size_t offset;  // in values_
    std::size_t size;    // 0 for a buffer
  };

  void enqueue(Driver& driver, Launch& launch, std::size_t end_argument);
  void push(const Region& region);
  void push_bytes(const void* value, std::size_t size);
  template <std::size_t N>
  void push(const std::array<Region, N>& regions) {
    for (const Region& region : regions) push(region);
  }
  template <class T>
  void push(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) % 4 == 0);
    push_bytes(&value, sizeof value);
  }

  std::vector<Launch> launches_;
  std::vector<Argument> arguments_;
  std::vector<std::byte> values_;
};

}  // namespace windlass::gpu
