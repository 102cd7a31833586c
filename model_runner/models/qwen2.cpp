// Qwen2 and Qwen2.5: biases on q, k and v alone.
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Value qwen2_attention(const Value& x, const Module& w, const AttentionStep& step) {
  const auto [q, k, v] = step.project(x, w, Bias::yes);
  const Value seen = step.attend(rope(q, step.angles), rope(k, step.angles), v);
  return linear(seen, w["o_proj"], x.type().width(), Bias::no);
}

}  // namespace

Decoder qwen2_decoder(const Config& settings, const DecoderDefaults& defaults) {
  const DecoderConfig config = read_decoder_config(settings, defaults);
  return uniform_decoder(config, qwen2_attention, gated_feed_forward(config, Bias::no));
}

DecoderDefaults qwen2_defaults() {
  return {.kv_heads = 32,
          .intermediate = 22016,
          .vocabulary = 151936,
          .max_positions = 32768,
          .layer_types = qwen_layer_types(28)};
}

Architecture qwen2(const Settings& settings) { return {qwen2_decoder(settings.config, qwen2_defaults())}; }

}  // namespace windlass
