// What all decoders share: embeddings, a stack of residual layers over the paged cache, and the output head.
#pragma once

#include <functional>

#include "model_runner/models/decoder_config.h"
#include "model_runner/models/layers.h"

namespace windlass {

struct Heads {
  Value q;
  Value k;
  Value v;
};

// One layer's view of the step.
struct Layer {
  const DecoderConfig& config;
  int index = 0;
  DType precision = DType::f32;
  Angles angles;
  Value slots;
  Value sequences;
  Value pages;

  Value norm(const Value& x, const Module& w) const { return rms_norm(x, w, config.epsilon); }
  // q_proj, k_proj and v_proj of x, each [tokens, heads, head size].
  Heads project(const Value& x, const Module& w, Bias bias) const;
  // Caches k and v, and attends to all that is cached. Gives [tokens, heads * head size].
  Value attend(const Value& q, const Value& k, const Value& v) const;
};

// Gives what is added to the residual stream x. `w` is the layer's module.
using Sublayer = std::function<Value(const Value& x, const Module& w, const Layer& layer)>;

struct Decoder {
  DecoderConfig config;
  Sublayer attention;
  Sublayer feed_forward;
  // If set, reshapes the RoPE tables [tokens, pairs], once for all layers.
  std::function<Angles(const Angles&)> widen_angles{};
};

// A gated MLP behind post_attention_layernorm.
Sublayer gated_feed_forward(Bias bias);

// Where a tower leaves its embeddings. Level 0 replaces token embeddings; level k is added after the k-th layer.
Value embedding_state(int level, std::int64_t width, DType precision);

Graph build_text_graph(const Decoder& decoder, const Module& root, int embedding_levels);

}  // namespace windlass
