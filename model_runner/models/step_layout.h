// A step's positions and pages, as the inputs that a decoder's mixers share.
#pragma once

#include <map>

#include "model_runner/models/attention.h"
#include "model_runner/models/recurrence.h"

namespace windlass {

class StepLayout {
 public:
  // The decoder's layers are those of the cache from `first_layer` on.
  StepLayout(CachePlan cache, int position_axes, DType precision, int first_layer = 0);

  // `w` is the layer's module.
  Value mix(const Attention& attention, int layer, const Value& x, const Module& w);
  Value mix(const Recurrence& recurrence, int layer, const Value& x, const Module& w);
  // Of a layer that has been mixed.
  const CacheWrites& writes(int layer) const { return writes_.at(first_layer_ + layer); }

 private:
  const Angles& angles_of(const Rotary& rotary);
  const PageTable& table_of(int layer);

  CachePlan cache_;
  DType precision_;
  int first_layer_;
  Value positions_;
  Value long_rope_;
  Value key_ends_;
  Value pages_;
  std::map<const Rotary*, Angles> angles_;
  std::map<int, PageTable> tables_;
  std::map<int, CacheWrites> writes_;  // by layer
};

}  // namespace windlass
