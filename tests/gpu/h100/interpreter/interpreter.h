// Runs PTX on the host, so that the tensor-core kernels can be checked with no card. It knows the instructions that
// Clang makes of them. It is strict where a card is forgiving: an access out of bounds or out of line is an error, and
// local memory and the target of an unfinished copy hold NaN. It knows nothing of caches, fences or time.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace ptx {

// Device addresses are the host's. This maps the start of each buffer to its end.
using Allocations = std::map<std::uint64_t, std::uint64_t>;

struct Launch {
  std::span<const std::string> arguments;  // the bytes of each
  std::array<std::uint32_t, 3> groups{};
  std::uint32_t group_size = 0;
  std::uint32_t resident_groups = 0;
};

struct Kernel;

// Both throw std::runtime_error.
std::shared_ptr<const Kernel> load(const std::string& module, const std::string& name);
void run(const Kernel& kernel, const Launch& launch, const Allocations& allocations);

}  // namespace ptx
