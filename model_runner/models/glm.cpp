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

Angles widen_angles(const Angles& angles) { return {widen(angles.cos), widen(angles.sin)}; }

}  // namespace

Architecture glm(const Settings& settings) {
  const DecoderDefaults defaults{.layers = 40,
                                 .kv_heads = 2,
                                 .head_size = 128,
                                 .intermediate = 13696,
                                 .vocabulary = 151552,
                                 .max_positions = 131072,
                                 .epsilon = 1.5625e-7,
                                 .rope = RopeDefaults{.rotated_share = 0.5}};
  const DecoderConfig config = read_decoder_config(settings.config, defaults);
  const Bias bias = read_bias(text_settings(settings.config), "attention_bias", Bias::yes);
  const auto attention = [bias](const Value& x, const Module& w, const AttentionStep& step) {
    const auto [q, k, v] = step.project(x, w, bias);
    const Value seen = step.attend(interleaved_rope(q, step.angles), interleaved_rope(k, step.angles), v);
    return linear(seen, w["o_proj"], x.type().width(), Bias::no);
  };
  const auto feed_forward = [width = config.intermediate, activation = config.activation](const Value& x,
                                                                                          const Module& w) {
    return fused_gated_mlp(x, w["mlp"], width, activation);
  };
  Decoder decoder = uniform_decoder(config, attention, feed_forward);
  const auto rotary =
      std::make_shared<const Rotary>(Rotary{config.rope.tables, widen_angles, config.rope.original_context});
  for (Layer& layer : decoder.layers) layer.attention().rotary = rotary;
  return {decoder};
}

Architecture glm4(const Settings& settings) {
  Decoder decoder = glm(settings).decoder;
  for (Layer& layer : decoder.layers) {
    layer.mixer_norms.after = rms_norm_named("post_self_attn_layernorm", decoder.config.epsilon);
    layer.feed_forward_norms.after = rms_norm_named("post_mlp_layernorm", decoder.config.epsilon);
  }
  return {decoder};
}

}  // namespace windlass
