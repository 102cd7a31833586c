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

// The step's tokens' rows of a table, times `scale`.
using Lookup = std::function<Value(const Weight& table, float scale)>;

struct Layer {
  // `own_input` is absent unless the decoder has `layer_inputs`.
  using Finish = std::function<Value(const Value& x, const Value& own_input, const Module& w)>;

  Norms mixer_norms;
  std::variant<Attention, Recurrence> mixer;
  Norms feed_forward_norms;
  TokenFunction feed_forward;
  Finish finish{};  // if set, gives the layer's output from the stream after the feed-forward

  Attention& attention() { return std::get<Attention>(mixer); }
};

struct Decoder {
  DecoderConfig config;
  std::vector<Layer> layers;
  TokenFunction final_norm;
  std::function<float(DType weights)> embedding_scale = [](DType) { return 1.0F; };
  // If set, gives each layer an input [tokens, any width] from the embeddings, those of images included.
  std::function<std::vector<Value>(const Value& embeddings, const Lookup& look_up, const Module& w)> layer_inputs{};
  std::function<Value(const Value& logits)> after_head{};  // if set
  bool has_experts = false;
  std::optional<DType> cache_type{};  // of keys and values, if not that of the weights
};

TokenFunction rms_norm_named(const char* name, float epsilon);
TokenFunction offset_rms_norm_named(const char* name, float epsilon);
// The gated `mlp`, of the config's width and activation.
TokenFunction gated_feed_forward(const DecoderConfig& config, Bias bias);

std::shared_ptr<const Rotary> make_rotary(const RopeConfig& rope);

// Identical layers with Llama's norms and the config's heads and RoPE. A family then edits those that differ.
Decoder uniform_decoder(const DecoderConfig& config, Attention::Equations attention, TokenFunction feed_forward);

// x + after(sublayer(before(x))).
Value add_sublayer(const Value& x, const Module& w, const Norms& norms, const TokenFunction& sublayer);

// `type` is that of the weights.
std::vector<LayerMemory> layer_memories(const Decoder& decoder, DType type);
// As ModelInfo has them.
int long_rope_from(const Decoder& decoder);
bool has_two_way_images(const Decoder& decoder);

// Where a tower leaves its embeddings. Level 0 replaces token embeddings; level k is added after the k-th layer.
Value embedding_state(int level, std::int64_t width, DType precision);

// What the output head reads: [rows, hidden].
Value final_states(const Decoder& decoder, const Module& root, int embedding_levels);

// With `keeps_hidden`, it also leaves every token's final state for an MTP head.
Graph build_text_graph(const Decoder& decoder, const Module& root, const CachePlan& cache, int embedding_levels,
                       bool keeps_hidden);
// Of a draft model, whose layers are the cache's last. It is given every token, and reads a picture's as text.
Graph build_draft_graph(const Decoder& decoder, const Module& root, const CachePlan& cache);

}  // namespace windlass
