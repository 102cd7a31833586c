// Causal attention over the paged cache, as a layer's mixer.
#pragma once

#include <functional>
#include <memory>
#include <optional>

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
  int long_from = 0;  // a sequence with more tokens takes the tables' long frequencies, if there are any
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
  int window = 0;                  // the keys that a token sees, its own included; 0 for all
  bool two_way_images = false;     // an image's tokens see each other, within the window
  std::optional<int> kv_source{};  // an earlier layer of this shape and window, whose keys and values it reads
  std::optional<op::ScoreGrowth> growth{};
};

// The inputs by which a layer finds its pages.
struct PageTable {
  Value slots;
  Value sequences;
  Value pages;
};

struct CacheWrites {
  Value keys;
  Value values;
};

// One layer's view of the step.
struct AttentionStep {
  const Attention& attention;
  int layer;  // whose cache it uses
  DType precision;
  Angles angles;
  PageTable table;
  Value key_ends;
  CacheWrites& writes;

  // The projection `w` of x, as [tokens, heads, head size].
  Value project(const Value& x, const Module& w, int heads, Bias bias) const;
  // q_proj, k_proj and v_proj of x, likewise.
  Heads project(const Value& x, const Module& w, Bias bias) const;
  // Caches k and v, and attends to all that is cached. Gives [tokens, heads * head size].
  Value attend(const Value& q, const Value& k, const Value& v, Weight sinks = {}) const;
  // The same for a layer with a `kv_source`.
  Value attend(const Value& q, Weight sinks = {}) const;
};

}  // namespace windlass
