// What this process may use of the machine: its cores and memory, within its affinity and its container's limits.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace windlass::cpu {

struct ContainerLimits {
  std::optional<double> cpus;
  std::optional<std::size_t> memory;
};

// The tightest limits on this process's control groups and their parents, in either version of cgroups.
// `root` is where /proc and /sys are found.
ContainerLimits read_container_limits(const std::string& root = "/");

struct Machine {
  std::string name;
  int cores = 1;  // whole cores: a second thread on one only competes for its multipliers
  std::size_t memory = 0;
};

Machine describe_machine(const ContainerLimits& limits);

}  // namespace windlass::cpu
