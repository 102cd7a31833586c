// Qwen2 and Qwen2.5: biases on q, k and v alone.
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Value attention(const Value& x, const Module& w, const Layer& layer) {
  const auto [q, k, v] = layer.project(layer.norm(x, w["input_layernorm"]), w["self_attn"], Bias::yes);
  const Value seen = layer.attend(rope(q, layer.angles), rope(k, layer.angles), v);
  return linear(seen, w["self_attn.o_proj"], layer.config.hidden, Bias::no);
}

}  // namespace

Decoder qwen2_decoder(const Config& config, const DecoderDefaults& defaults) {
  return {read_decoder_config(config, defaults), attention, gated_feed_forward(Bias::no)};
}

Architecture qwen2(const Settings& settings) { return {qwen2_decoder(settings.config, {})}; }

}  // namespace windlass
