// Mistral: Llama with a window. `ministral3` sharpens attention as positions grow. `mistral3` puts either behind a
// Pixtral tower, which is not loaded.
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Value mistral_attention(const Value& x, const Module& w, const AttentionStep& step) {
  const auto [q, k, v] = step.project(x, w, Bias::no);
  const Value seen = step.attend(rope(q, step.angles), rope(k, step.angles), v);
  return linear(seen, w["o_proj"], x.type().width(), Bias::no);
}

Decoder mistral_decoder(const Settings& settings, const DecoderDefaults& defaults) {
  const DecoderConfig config = read_decoder_config(settings.config, defaults);
  return uniform_decoder(config, mistral_attention, gated_feed_forward(config, Bias::no));
}

constexpr const char* kMinistralRope = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
    "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})";

}  // namespace

Architecture mistral(const Settings& settings) {
  const auto windows = [](const Config& text, int layers) {
    const int window = read_window(text, 4096);
    return read_sliding_layers(text, layers, window, [&](int) { return window == 0; });
  };
  return {mistral_decoder(settings,
                          {.kv_heads = 8, .intermediate = 14336, .max_positions = 131072, .layer_types = windows})};
}

Architecture ministral3(const Settings& settings) {
  Decoder decoder = mistral_decoder(settings, {.layers = 34,
                                               .kv_heads = 8,
                                               .head_size = 128,
                                               .intermediate = 14336,
                                               .vocabulary = 131072,
                                               .max_positions = 262144,
                                               .epsilon = 1e-5,
                                               .rope = RopeDefaults{.settings = kMinistralRope},
                                               .layer_types = window_if_set});
  const RopeConfig& rope = decoder.config.rope;
  const op::ScoreGrowth growth{static_cast<float>(rope.settings.get("llama_4_scaling_beta", 0.0)),
                               rope.original_context};
  if (growth.gain != 0) {
    for (Layer& layer : decoder.layers) layer.attention().growth = growth;
  }
  return {decoder};
}

Architecture mistral3(const Settings& settings) {
  const Config text = settings.config.child("text_config");
  const auto type = text.get<std::string>("model_type", "mistral");
  if (type != "mistral" && type != "ministral3") text.refuse("model_type", "must be mistral or ministral3");
  Decoder decoder = (type == "mistral" ? mistral(settings) : ministral3(settings)).decoder;
  decoder.config.tied = settings.config.get("tie_word_embeddings", true);
  return {decoder};
}

}  // namespace windlass
