// Causal attention over the paged cache, as a layer's mixer.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "model_runner/models/layers.h"

namespace windlass {

struct Heads {
  Value q;
  Value k;
  Value v;
};

// How positions become angles. Layers that share one share its tables.
struct Rotary {
  op::RopeTables tables;
  // If set, reshapes the tables [tokens, pairs].
  std::function<Angles(const Angles&)> widen{};
};

struct AttentionStep;

struct Attention {
  // From the normalised stream to what is added to it. `w` is the layer's `self_attn`.
  using Equations = std::function<Value(const Value& x, const Module& w, const AttentionStep& step)>;

  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;  // of the scores
  std::shared_ptr<const Rotary> rotary;
  Equations equations;
};

// A step's positions and pages, which all layers read.
class StepLayout {
 public:
  StepLayout(int position_axes, DType precision);

  Value mix(const Attention& attention, int layer, const Value& x, const Module& w);

 private:
  friend AttentionStep;

  DType precision_;
  Value positions_;
  Value slots_;
  Value sequences_;
  Value pages_;
  std::map<const Rotary*, Angles> angles_;
};

// One layer's view of the step.
struct AttentionStep {
  const Attention& attention;
  const StepLayout& layout;
  int layer;
  Angles angles;

  // q_proj, k_proj and v_proj of x, each [tokens, heads, head size].
  Heads project(const Value& x, const Module& w, Bias bias) const;
  // Caches k and v, and attends to all that is cached. Gives [tokens, heads * head size].
  Value attend(const Value& q, const Value& k, const Value& v) const;
};

}  // namespace windlass
