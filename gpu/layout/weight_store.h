// The packed weights of a back end. Programs that name the same weight, in the same order, share one copy.
#pragma once

#include <memory>
#include <vector>

#include "gpu/layout/weight_packing.h"
#include "gpu/runtime/device.h"

namespace windlass::gpu {

struct PackedWeight {
  Weight weight;
  RowOrder order;
  Buffer buffer;
  bool uploaded = false;
};

class WeightStore {
 public:
  explicit WeightStore(Device& device) : device_(device) {}

  // Only allocates, so that a model too large for the device is refused before any of it is read.
  std::shared_ptr<const PackedWeight> claim(const Weight& weight, const RowOrder& order);
  // Reads, packs and sends every weight claimed since the last call, in parallel.
  void upload();

 private:
  Device& device_;
  std::vector<std::weak_ptr<PackedWeight>> weights_;
};

}  // namespace windlass::gpu
