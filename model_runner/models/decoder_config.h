// The settings that all decoders share, read from config.json in any of its layouts.
#pragma once

#include "model_runner/models/layer_types.h"
#include "model_runner/models/rope_config.h"

namespace windlass {

// What a family assumes where its config is silent, as transformers does. These values are Llama's.
struct DecoderDefaults {
  int layers = 32;
  int hidden = 4096;
  int heads = 32;
  int kv_heads = 0;   // 0 means as many as heads
  int head_size = 0;  // 0 means hidden / heads
  int intermediate = 11008;
  int vocabulary = 32000;
  int max_positions = 2048;
  double epsilon = 1e-6;
  const char* activation_key = "hidden_act";
  Activation activation = Activation::silu;
  bool tied = false;
  RopeDefaults rope{};
  LayerTypesReader layer_types = full_attention_only;
};

struct DecoderConfig {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int intermediate = 0;
  int vocabulary = 0;
  int max_positions = 0;
  int position_axes = 1;
  float epsilon = 0;
  Activation activation = Activation::silu;
  bool tied = false;
  RopeConfig rope;
  std::vector<LayerType> layer_types;
  int window = 0;  // of the sliding layers; 0 if it hides nothing

  int window_of(int layer) const { return layer_types[layer] == LayerType::sliding_attention ? window : 0; }
};

// `text_config`, over the top level.
Config text_settings(const Config& config);

// Refuses, by name, settings that would change the answer and are not computed.
DecoderConfig read_decoder_config(const Config& config, const DecoderDefaults& defaults);

}  // namespace windlass
