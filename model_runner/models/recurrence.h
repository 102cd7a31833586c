// Gated DeltaNet, as a layer's mixer.
#pragma once

#include "model_runner/cache_plan.h"
#include "model_runner/models/attention.h"

namespace windlass {

struct Recurrence {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int taps = 0;
  float epsilon = 0;  // of its norm

  LayerMemory memory() const;
  // From the normalised stream to what is added to it. `w` is the layer's `linear_attn`.
  Value mix(const Value& x, const Module& w, int layer, const PageTable& table) const;

 private:
  std::int64_t values() const { return std::int64_t{value_heads} * value_size; }
  std::int64_t channels() const { return std::int64_t{2} * key_heads * key_size + values(); }
};

}  // namespace windlass
