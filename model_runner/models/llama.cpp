// Llama, and models of its shape such as SmolLM2.
#include "model_runner/models/families.h"

namespace windlass {

Architecture llama(const Settings& settings) {
  const Config text = text_settings(settings.config);
  const DecoderConfig config = read_decoder_config(settings.config, {});
  const Bias bias = read_bias(text, "attention_bias", Bias::no);
  const auto attention = [bias](const Value& x, const Module& w, const AttentionStep& step) {
    const auto [q, k, v] = step.project(x, w, bias);
    const Value seen = step.attend(rope(q, step.angles), rope(k, step.angles), v);
    return linear(seen, w["o_proj"], x.type().width(), bias);
  };
  return {uniform_decoder(config, attention, gated_feed_forward(config, read_bias(text, "mlp_bias", Bias::no)))};
}

}  // namespace windlass
