// Qwen3: each head of q and k is normalised before RoPE.
#include "model_runner/models/families.h"

namespace windlass {

Decoder qwen3_decoder(const Config& config, MRope mrope) {
  const Bias bias = read_bias(text_settings(config), "attention_bias", Bias::no);
  const auto attention = [bias](const Value& x, const Module& w, const Layer& layer) {
    const auto [q, k, v] = layer.project(layer.norm(x, w["input_layernorm"]), w["self_attn"], bias);
    const Value seen = layer.attend(rope(layer.norm(q, w["self_attn.q_norm"]), layer.angles),
                                    rope(layer.norm(k, w["self_attn.k_norm"]), layer.angles), v);
    return linear(seen, w["self_attn.o_proj"], layer.config.hidden, bias);
  };
  return {read_decoder_config(config, {.head_size = 128, .mrope = mrope}), attention, gated_feed_forward(Bias::no)};
}

Architecture qwen3(const Settings& settings) { return {qwen3_decoder(settings.config, MRope::none)}; }

}  // namespace windlass
