// Phi-3 and Phi-4: Llama with fused projections, which may rotate only part of each head.
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Value phi3_attention(const Value& x, const Module& w, const AttentionStep& step) {
  const std::int64_t head_size = step.attention.head_size;
  const std::int64_t kv_width = step.attention.kv_heads * head_size;
  std::vector<Value> qkv =
      linear_parts(x, w["qkv_proj"], {step.attention.heads * head_size, kv_width, kv_width}, Bias::no);
  for (Value& part : qkv) part = split_heads(part, head_size);
  const Value seen = step.attend(rope(qkv[0], step.angles), rope(qkv[1], step.angles), qkv[2]);
  return linear(seen, w["o_proj"], x.type().width(), Bias::no);
}

}  // namespace

Architecture phi3(const Settings& settings) {
  const DecoderDefaults defaults{.hidden = 3072,
                                 .intermediate = 8192,
                                 .vocabulary = 32064,
                                 .max_positions = 4096,
                                 .epsilon = 1e-5,
                                 .rope = RopeDefaults{.rotated_share = 1, .original_context = 4096},
                                 .layer_types = window_if_set};
  const DecoderConfig config = read_decoder_config(settings.config, defaults);
  const auto feed_forward = [width = config.intermediate, activation = config.activation](const Value& x,
                                                                                          const Module& w) {
    return fused_gated_mlp(x, w["mlp"], width, activation);
  };
  return {uniform_decoder(config, phi3_attention, feed_forward)};
}

}  // namespace windlass
