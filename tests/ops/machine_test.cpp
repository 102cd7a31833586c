#include "ops/machine.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace windlass::cpu {
namespace {

ContainerLimits limits_from(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const ContainerLimits limits = read_container_limits(root);
  std::filesystem::remove_all(root);
  return limits;
}

TEST(ContainerLimits, Version2TakesTheTightestOfAGroupAndItsParents) {
  const ContainerLimits limits = limits_from({{"proc/self/cgroup", "0::/pod/app\n"},
                                              {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                                              {"sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"},
                                              {"sys/fs/cgroup/pod/memory.max", "8589934592\n"},
                                              {"sys/fs/cgroup/pod/app/memory.max", "4294967296\n"}});
  EXPECT_EQ(limits.cpus, 2.5);
  EXPECT_EQ(limits.memory, std::size_t{4} << 30);
}

TEST(ContainerLimits, TheLowerOfMemoryHighAndMemoryMaxCounts) {
  const auto memory = [](const char* high, const char* max) {
    return limits_from({{"proc/self/cgroup", "0::/app\n"},
                        {"sys/fs/cgroup/app/memory.high", high},
                        {"sys/fs/cgroup/app/memory.max", max}})
        .memory;
  };
  EXPECT_EQ(memory("1000\n", "max\n"), 1000);
  EXPECT_EQ(memory("1000\n", "2000\n"), 1000);
  EXPECT_EQ(memory("3000\n", "2000\n"), 2000);
}

TEST(ContainerLimits, Version1IsFoundWhenOnlyTheContainersOwnGroupIsMounted) {
  const ContainerLimits limits =
      limits_from({{"proc/self/cgroup", "5:cpuset:/docker/x\n4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                   {"sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n"}});
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(limits.memory, std::size_t{1} << 30);
}

TEST(ContainerLimits, AreAbsentWhenUnlimited) {
  const ContainerLimits limits = limits_from({{"proc/self/cgroup", "1:cpu:/\n0::/\n"},
                                              {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                                              {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                                              {"sys/fs/cgroup/memory.max", "max\n"}});
  EXPECT_FALSE(limits.cpus);
  EXPECT_FALSE(limits.memory);
}

TEST(Machine, StaysWithinItsLimits) {
  const Machine whole = describe_machine({});
  EXPECT_EQ(describe_machine({.cpus = 0.5}).cores, 1);
  EXPECT_EQ(describe_machine({.cpus = 2.5}).cores, std::min(whole.cores, 2));
  EXPECT_EQ(describe_machine({.cpus = 10'000}).cores, whole.cores);
  EXPECT_EQ(describe_machine({.memory = 1 << 20}).memory, 1U << 20);
  EXPECT_EQ(describe_machine({.memory = std::size_t{1} << 62}).memory, whole.memory);
}

TEST(Machine, FollowsAffinity) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof(all), &all), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  EXPECT_EQ(describe_machine({}).cores, 1);
  sched_setaffinity(0, sizeof(all), &all);
}

}  // namespace
}  // namespace windlass::cpu
