// Llama, and models of its shape such as SmolLM2.
#include "model_runner/models/families.h"

namespace windlass {

Architecture llama(const Settings& settings) {
  const Config text = text_settings(settings.config);
  const Bias bias = read_bias(text, "attention_bias", Bias::no);
  const auto attention = [bias](const Value& x, const Module& w, const Layer& layer) {
    const auto [q, k, v] = layer.project(layer.norm(x, w["input_layernorm"]), w["self_attn"], bias);
    const Value seen = layer.attend(rope(q, layer.angles), rope(k, layer.angles), v);
    return linear(seen, w["self_attn.o_proj"], layer.config.hidden, bias);
  };
  return {{.config = read_decoder_config(settings.config, {}),
           .attention = attention,
           .feed_forward = gated_feed_forward(read_bias(text, "mlp_bias", Bias::no))}};
}

}  // namespace windlass
