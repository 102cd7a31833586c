#include "model_runner/models/decoder_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model_runner/models/layers.h"

namespace windlass {
namespace {

constexpr int kMaxLayers = 4096;  // the list is made before any tensor can contradict it

// The one object that gives the kind of RoPE. The nested level beats the top, and the old name beats the new.
Config rope_settings(const Config& config) {
  for (const Config& level : {config.child("text_config"), config}) {
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      if (!level.child(key).empty()) return level.child(key);
    }
  }
  return {};
}

// Every place that may give `rope_theta` or `partial_rotary_factor`, best first.
Config rope_constants(const Config& config) {
  const auto places = [](const Config& level) {
    return level.child("rope_scaling").over(level.child("rope_parameters")).over(level);
  };
  return places(config.child("text_config")).over(places(config));
}

// Slows the long wavelengths by `factor`, keeps the short ones, and blends those between.
void stretch_as_llama3(std::vector<float>& frequencies, const Config& rope) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  const double context = rope.size("original_max_position_embeddings");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

void scale_frequencies(std::vector<float>& frequencies, const Config& rope) {
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  const auto kind = rope.get<std::string>(key, "default");
  if (kind == "llama3") {
    stretch_as_llama3(frequencies, rope);
  } else if (kind != "default" && kind != "mrope") {
    rope.refuse(key, "is not supported: RoPE must be default, mrope or llama3");
  }
}

std::vector<int> rope_axes(const Config& rope, MRope kind, int pairs) {
  std::vector<int> axes(pairs);
  if (kind == MRope::none) {
    if (rope.has("mrope_section")) rope.refuse("mrope_section", "is not supported for this model_type");
    return axes;
  }
  rope.require("mrope_interleaved", kind == MRope::interleaved);
  // Qwen3-VL-30B-A3B's config has been published without one, and transformers then assumes this.
  const bool assumed = kind == MRope::interleaved && !rope.has("mrope_section");
  const auto section =
      assumed ? std::vector<std::int64_t>{24, 20, 20} : rope.get<std::vector<std::int64_t>>("mrope_section");
  if (section.size() != 3 || std::ranges::min(section) < 0 || section[0] + section[1] + section[2] != pairs) {
    rope.refuse("mrope_section", "must be three counts that add up to " + std::to_string(pairs));
  }
  for (int j = 0; j < pairs; ++j) {
    if (kind == MRope::chunked) {
      axes[j] = j < section[0] ? 0 : j < section[0] + section[1] ? 1 : 2;
    } else if (j < 3 * section[j % 3]) {
      axes[j] = j % 3;
    }
  }
  return axes;
}

op::RopeTables read_rope(const Config& config, const DecoderDefaults& defaults, int head_size) {
  const Config constants = rope_constants(config);
  if (defaults.rotated_share == 1) constants.require("partial_rotary_factor", 1.0);
  const double width = std::floor(head_size * constants.positive("partial_rotary_factor", defaults.rotated_share));
  if (width < 2 || width > head_size || std::fmod(width, 2) != 0) {
    constants.refuse(constants.has("partial_rotary_factor") ? "partial_rotary_factor" : "head_dim",
                     "must leave an even number of channels to rotate");
  }
  const int pairs = static_cast<int>(width) / 2;
  const Config rope = rope_settings(config);
  op::RopeTables tables{rope_frequencies(constants.positive("rope_theta"), pairs),
                        rope_axes(rope, defaults.mrope, pairs)};
  scale_frequencies(tables.frequencies, rope);
  return tables;
}

void refuse_sliding_windows(const Config& text, int layers) {
  const std::string problem = "is not supported: every layer must use full attention, with no sliding window";
  if (text.has("layer_types")) {
    const auto types = text.get<std::vector<std::string>>("layer_types");
    if (std::ranges::count(types, "full_attention") != std::ssize(types)) text.refuse("layer_types", problem);
  } else if (text.get("use_sliding_window", false) && text.get<std::int64_t>("max_window_layers", 0) < layers) {
    text.refuse("use_sliding_window", problem);
  }
}

}  // namespace

Config text_settings(const Config& config) { return config.child("text_config").over(config); }

// In f32, step for step as transformers does, since an angle multiplies the last bit by the position.
std::vector<float> rope_frequencies(double theta, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int j = 0; j < pairs; ++j) {
    frequencies[j] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(j) / static_cast<float>(pairs));
  }
  return frequencies;
}

DecoderConfig read_decoder_config(const Config& config, const DecoderDefaults& defaults) {
  const Config text = text_settings(config);
  DecoderConfig c;
  c.layers = text.size("num_hidden_layers");
  if (c.layers > kMaxLayers) text.refuse("num_hidden_layers", "must be at most " + std::to_string(kMaxLayers));
  c.hidden = text.size("hidden_size");
  c.heads = text.size("num_attention_heads");
  c.kv_heads = text.size("num_key_value_heads", c.heads);
  if (c.heads % c.kv_heads != 0) text.refuse("num_key_value_heads", "must divide num_attention_heads");
  c.head_size = text.size("head_dim", defaults.head_size != 0 ? defaults.head_size : c.hidden / c.heads);
  c.intermediate = text.size("intermediate_size");
  c.vocabulary = text.size("vocab_size");
  c.max_positions = text.size("max_position_embeddings");
  c.position_axes = defaults.mrope == MRope::none ? 1 : 3;
  c.epsilon = static_cast<float>(text.positive("rms_norm_eps", defaults.epsilon));
  c.activation = read_activation(text, Activation::silu);
  c.tied = text.get("tie_word_embeddings", false) || config.get("tie_word_embeddings", false);
  c.rope = read_rope(config, defaults, c.head_size);
  refuse_sliding_windows(text, c.layers);
  return c;
}

}  // namespace windlass
