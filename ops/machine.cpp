#include "ops/machine.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <vector>

namespace windlass::cpu {
namespace {

using Path = std::filesystem::path;

// The folders of the groups that hold this process, from the root down. Version 2 names no controllers.
std::vector<Path> group_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group)) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

template <class T>
void tighten(std::optional<T>& limit, T value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

}  // namespace

// No limit is written as "max", which does not parse, or as -1.
ContainerLimits read_container_limits(const std::string& root) {
  ContainerLimits limits;
  for (const Path& folder : group_folders(root, "cpu")) {
    double quota = 0;
    double period = 0;
    if (std::ifstream(folder / "cpu.max") >> quota >> period ||
        (std::ifstream(folder / "cpu.cfs_quota_us") >> quota &&
         std::ifstream(folder / "cpu.cfs_period_us") >> period)) {
      tighten(limits.cpus, quota / period);
    }
  }
  for (const Path& folder : group_folders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (std::size_t bytes = 0; std::ifstream(folder / file) >> bytes) tighten(limits.memory, bytes);
    }
  }
  return limits;
}

Machine describe_machine(const ContainerLimits& limits) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
  if (hwloc_topology_load(topology) != 0) throw std::runtime_error("cannot read the processor's topology");

  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  const char* model = package != nullptr ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  const auto cores = hwloc_get_nbobjs_by_depth(topology, hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE));
  const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return {.name = model != nullptr ? model : "CPU",
          .cores = static_cast<int>(std::clamp<double>(limits.cpus.value_or(cores), 1, cores)),
          .memory = std::min(memory, limits.memory.value_or(memory))};
}

}  // namespace windlass::cpu
