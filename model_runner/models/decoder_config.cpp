#include "model_runner/models/decoder_config.h"

#include "model_runner/models/layers.h"

namespace windlass {
namespace {

constexpr int kMaxLayers = 4096;  // the list is made before any tensor can contradict it

// Null asks for the `derived` value, and so does a family with no default.
int read_size(const Config& text, const char* key, int fallback, int derived) {
  return text.size(key, fallback == 0 || text.is_null(key) ? derived : fallback);
}

}  // namespace

Config text_settings(const Config& config) { return config.child("text_config").over(config); }

DecoderConfig read_decoder_config(const Config& config, const DecoderDefaults& defaults) {
  const Config text = text_settings(config);
  DecoderConfig c;
  c.layers = text.size("num_hidden_layers", defaults.layers);
  if (c.layers > kMaxLayers) text.refuse("num_hidden_layers", "must be at most " + std::to_string(kMaxLayers));
  c.hidden = text.size("hidden_size", defaults.hidden);
  c.heads = text.size("num_attention_heads", defaults.heads);
  c.kv_heads = read_size(text, "num_key_value_heads", defaults.kv_heads, c.heads);
  if (c.heads % c.kv_heads != 0) text.refuse("num_key_value_heads", "must divide num_attention_heads");
  c.head_size = read_size(text, "head_dim", defaults.head_size, c.hidden / c.heads);
  c.intermediate = text.size("intermediate_size", defaults.intermediate);
  c.vocabulary = text.size("vocab_size", defaults.vocabulary);
  c.epsilon = static_cast<float>(text.positive("rms_norm_eps", defaults.epsilon));
  c.activation = read_activation(text, defaults.activation, defaults.activation_key);
  c.tied = text.get("tie_word_embeddings", false) || config.get("tie_word_embeddings", defaults.tied);

  c.rope = read_rope(config, defaults.rope, c.head_size, text.size("max_position_embeddings", defaults.max_positions));
  c.max_positions = c.rope.max_positions;
  c.position_axes = defaults.rope.mrope == MRope::none ? 1 : 3;

  LayerTypes layers = defaults.layer_types(text, c.layers);
  c.layer_types = std::move(layers.types);
  c.window = layers.window < c.max_positions ? layers.window : 0;
  return c;
}

}  // namespace windlass
