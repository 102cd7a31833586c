// What all programs of one back end share.
#pragma once

#include <map>

#include "gpu/layout/weight_store.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

// Runs of one program that may wait to be collected.
inline constexpr int kDepth = 2;

struct State {
  Buffer buffer;
  std::size_t bytes = 0;
};

struct Resources {
  explicit Resources(int device_index, BatchPolicy policy = {}) : device(device_index, policy) {}

  Device device;
  WeightStore weights{device};
  Buffer counters = device.allocate(Recorder::kCounters * sizeof(std::uint32_t), "counters");
  bool can_persist = false;
  KvCache cache;
  std::map<std::string, std::weak_ptr<const State>> states;
};

}  // namespace windlass::gpu
