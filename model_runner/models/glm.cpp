// GLM-4: interleaved RoPE on part of each head. `glm4` is `glm` with a norm after each sublayer.
#include "model_runner/models/families.h"

namespace windlass {
namespace {

// [tokens, pairs] -> [tokens, 1, 1, 2 * pairs], each value twice.
Value widen(const Value& table) {
  const std::int64_t pairs = table.type().width();
  const Value column = reshape(table, {Symbol::tokens, 1, 1, pairs, 1});
  return flatten(broadcast(column, {Symbol::tokens, 1, 1, pairs, 2}), 3);
}

// Spelled as GLM-4's exported graphs spell it, on [tokens, heads, 1, head size].
Value interleaved_rope(const Value& heads, const Angles& angles) {
  const Value x = unsqueeze(heads, 2);
  const std::int64_t width = angles.cos.type().width();
  const std::int64_t head_size = x.type().width();

  const Value front = slice(x, -1, 0, width);
  const Value even = unsqueeze(slice(front, -1, 0, width, 2), -1);
  const Value odd = unsqueeze(slice(front, -1, 1, width, 2), -1);
  const Value turned = front * angles.cos + flatten(concat({-odd, even}, -1), 3) * angles.sin;
  return reshape(width < head_size ? concat({turned, slice(x, -1, width, head_size)}, -1) : turned, heads.shape());
}

Value feed_forward(const Value& x, const Module& w, const Layer& layer) {
  const Value h = layer.norm(x, w["post_attention_layernorm"]);
  const std::vector<Value> gate_up = linear_parts(h, w["mlp.gate_up_proj"], 2, layer.config.intermediate, Bias::no);
  const Value gated = activate(gate_up[0], layer.config.activation) * gate_up[1];
  return linear(gated, w["mlp.down_proj"], layer.config.hidden, Bias::no);
}

Sublayer then_norm(const Sublayer& sublayer, const char* name) {
  return
      [=](const Value& x, const Module& w, const Layer& layer) { return layer.norm(sublayer(x, w, layer), w[name]); };
}

}  // namespace

Architecture glm(const Settings& settings) {
  const Bias bias = read_bias(text_settings(settings.config), "attention_bias", Bias::yes);
  const auto attention = [bias](const Value& x, const Module& w, const Layer& layer) {
    const auto [q, k, v] = layer.project(layer.norm(x, w["input_layernorm"]), w["self_attn"], bias);
    const Value seen = layer.attend(interleaved_rope(q, layer.angles), interleaved_rope(k, layer.angles), v);
    return linear(seen, w["self_attn.o_proj"], layer.config.hidden, Bias::no);
  };
  const DecoderDefaults defaults{.head_size = 128, .epsilon = 1.5625e-7, .rotated_share = 0.5};
  return {{.config = read_decoder_config(settings.config, defaults),
           .attention = attention,
           .feed_forward = feed_forward,
           .widen_angles = [](const Angles& angles) { return Angles{widen(angles.cos), widen(angles.sin)}; }}};
}

Architecture glm4(const Settings& settings) {
  Decoder decoder = glm(settings).decoder;
  decoder.attention = then_norm(decoder.attention, "post_self_attn_layernorm");
  decoder.feed_forward = then_norm(decoder.feed_forward, "post_mlp_layernorm");
  return {decoder};
}

}  // namespace windlass
