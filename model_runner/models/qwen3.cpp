// Qwen3: each head of q and k is normalised before RoPE.
#include "model_runner/models/families.h"

namespace windlass {

Decoder qwen3_decoder(const Config& settings, const DecoderDefaults& defaults) {
  const DecoderConfig config = read_decoder_config(settings, defaults);
  const Bias bias = read_bias(text_settings(settings), "attention_bias", Bias::no);
  const auto attention = [bias, epsilon = config.epsilon](const Value& x, const Module& w, const AttentionStep& step) {
    const auto [q, k, v] = step.project(x, w, bias);
    const Value seen = step.attend(rope(rms_norm(q, w["q_norm"], epsilon), step.angles),
                                   rope(rms_norm(k, w["k_norm"], epsilon), step.angles), v);
    return linear(seen, w["o_proj"], x.type().width(), bias);
  };
  return uniform_decoder(config, attention, gated_feed_forward(config, Bias::no));
}

Architecture qwen3(const Settings& settings) {
  DecoderDefaults defaults = qwen2_defaults();
  defaults.head_size = 128;
  return {qwen3_decoder(settings.config, defaults)};
}

}  // namespace windlass
