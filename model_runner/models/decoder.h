// A decoder is embeddings, a list of residual layers and an output head. A family says what each layer is made of.
#pragma once

#include <variant>

#include "graph/backend.h"
#include "model_runner/models/attention.h"
#include "model_runner/models/decoder_config.h"
#include "model_runner/models/recurrence.h"

namespace windlass {

// A norm or a feed-forward: it takes each token alone. `w` is the module that holds it, such as model.layers.3.
using TokenFunction = std::function<Value(const Value& x, const Module& w)>;

// Around a mixer or a feed-forward f, the stream x becomes x + after(f(before(x))).
struct Norms {
  TokenFunction before;
  TokenFunction after{};  // if set
};

struct Layer {
  Norms mixer_norms;
  std::variant<Attention, Recurrence> mixer;
  Norms feed_forward_norms;
  TokenFunction feed_forward;

  Attention& attention() { return std::get<Attention>(mixer); }
};

struct Decoder {
  DecoderConfig config;
  std::vector<Layer> layers;
  TokenFunction final_norm;
  float embedding_scale = 1;
  bool has_experts = false;
};

TokenFunction rms_norm_named(const char* name, float epsilon);
TokenFunction offset_rms_norm_named(const char* name, float epsilon);
// The gated `mlp`, of the config's width and activation.
TokenFunction gated_feed_forward(const DecoderConfig& config, Bias bias);

// Identical layers with Llama's norms and the config's heads and RoPE. A family then edits those that differ.
Decoder uniform_decoder(const DecoderConfig& config, Attention::Equations attention, TokenFunction feed_forward);

// `type` is that of the keys and values.
CachePlan plan_cache(const Decoder& decoder, DType type);
// As ModelInfo has them.
int long_rope_from(const Decoder& decoder);
bool has_two_way_images(const Decoder& decoder);

// Where a tower leaves its embeddings. Level 0 replaces token embeddings; level k is added after the k-th layer.
Value embedding_state(int level, std::int64_t width, DType precision);

// What the output head reads: [rows, hidden].
Value final_states(const Decoder& decoder, const Module& root, int embedding_levels);

Graph build_text_graph(const Decoder& decoder, const Module& root, int embedding_levels);

}  // namespace windlass
