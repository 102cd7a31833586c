#include "model_runner/models/gemma.h"

#include <cmath>

namespace windlass {

TokenFunction GemmaNorm::named(const char* name) const {
  return [norm = *this, name](const Value& x, const Module& w) { return norm(x, w[name]); };
}

DecoderDefaults gemma_defaults() {
  return {.hidden = 2304,
          .heads = 8,
          .kv_heads = 4,
          .head_size = 256,
          .intermediate = 9216,
          .max_positions = 131072,
          .activation_key = "hidden_activation",
          .activation = Activation::gelu_tanh,
          .tied = true};
}

Decoder gemma_decoder(const DecoderConfig& config, const GemmaNorm& norm, Attention::Equations attention) {
  Decoder decoder = uniform_decoder(config, std::move(attention), gated_feed_forward(config, Bias::no));
  // The models were trained with the factor rounded.
  decoder.embedding_scale = [root = std::sqrt(static_cast<float>(config.hidden))](DType weights) {
    return round_to(weights, root);
  };
  for (Layer& layer : decoder.layers) {
    layer.mixer_norms = {norm.named("input_layernorm"), norm.named("post_attention_layernorm")};
    layer.feed_forward_norms = {norm.named("pre_feedforward_layernorm"), norm.named("post_feedforward_layernorm")};
  }
  decoder.final_norm = norm.named("norm");
  return decoder;
}

// The division joins the last norm's gain, which leaves the rest to the output head's epilogue.
void cap_logits(Decoder& decoder, const Config& text, const GemmaNorm& norm) {
  if (!text.has("final_logit_softcapping")) return;
  const auto cap = static_cast<float>(text.positive("final_logit_softcapping"));
  decoder.final_norm = [=](const Value& x, const Module& w) {
    return rms_norm(x, scaled((w["norm"].*norm.gain)(x.type().width()), 1 / cap), norm.epsilon);
  };
  decoder.after_head = [=](const Value& logits) { return activate(logits, Activation::tanh) * scalar(cap); };
}

Tower view_tower(const ViewOptions& view, std::function<Value(const Module& root)> embeddings) {
  const auto processor = std::make_shared<const ViewProcessor>(view);
  const VisionInfo info{processor->max_tokens(), processor->max_tokens(), view.layout.patches_per_cell()};
  return {processor, info, 1,
          [embeddings = std::move(embeddings)](const Module& root) { return std::vector{embeddings(root)}; }};
}

Value plain_rms_norm(const Value& x, float epsilon) {
  const std::int64_t width = x.type().width();
  return rms_norm(x, Weight::from_values("ones", width, 1, {DType::f32}, std::vector<float>(width, 1)), epsilon);
}

}  // namespace windlass
