// A mixture of experts, as a layer's feed-forward.
#pragma once

#include "model_runner/models/decoder.h"
#include "model_runner/models/expert_weights.h"

namespace windlass {

// A family's names for its sizes, and what it assumes where its config is silent.
struct ExpertDefaults {
  const char* count_key;
  int count;
  int top_k;
  const char* width_key;
  int width;
  const char* top_k_key = "num_experts_per_tok";
};

struct Experts {
  SizeSetting count;
  SizeSetting width;
  int top_k = 0;
  Activation activation = Activation::silu;

  // The logits of `router`, [tokens, count]. Its weights are never quantised, as a small error changes the choice.
  Value score(const Value& x, const Module& router) const;
  // The weighted sum of the chosen experts' gated MLPs. `w` holds the experts.
  Value mix(const Value& x, const Routing& routing, const Module& w) const;
  // The same, where `gate` gives what the down projection reads.
  using Gate = std::function<Value(const Value& gate, const Value& up)>;
  Value mix(const Value& x, const Routing& routing, const ExpertWeights& weights, const Gate& gate,
            DType precision) const;
};

Experts read_experts(const Config& text, const ExpertDefaults& defaults, Activation activation);

// `feed_forward`, which first refuses `key` if its layer has `module`, the mark of the other kind of feed-forward.
TokenFunction refusing_module(const char* module, const Config& text, const std::string& key,
                              TokenFunction feed_forward);

}  // namespace windlass
