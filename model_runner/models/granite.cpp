// Granite: Llama with four constants. `granitemoe` has experts in every layer.
//
// Each sublayer's output is to be multiplied by r = residual_multiplier. The stream is carried divided by r instead, so
// that the outputs are added as they are. An RMS norm of x / r, with epsilon / r^2, is the norm of x.
#include "model_runner/models/experts.h"
#include "model_runner/models/families.h"

namespace windlass {

Architecture granite(const Settings& settings) {
  const Config text = text_settings(settings.config);
  const double residual = text.positive("residual_multiplier", 1);
  const auto score_scale = static_cast<float>(text.positive("attention_multiplier", 1));
  const auto logit_scale = static_cast<float>(1 / text.positive("logits_scaling", 1));

  Decoder decoder = llama(settings).decoder;
  const auto epsilon = static_cast<float>(decoder.config.epsilon / (residual * residual));
  const auto embedding_scale = static_cast<float>(text.positive("embedding_multiplier", 1) / residual);
  decoder.embedding_scale = [=](DType) { return embedding_scale; };
  for (Layer& layer : decoder.layers) {
    layer.mixer_norms.before = rms_norm_named("input_layernorm", epsilon);
    layer.attention().scale = score_scale;
    layer.feed_forward_norms.before = rms_norm_named("post_attention_layernorm", epsilon);
  }
  decoder.final_norm = [=](const Value& x, const Module& w) {
    return rms_norm(x, scaled(w["norm"].gain(x.type().width()), logit_scale), epsilon);
  };
  return {decoder};
}

Architecture granitemoe(const Settings& settings) {
  Decoder decoder = granite(settings).decoder;
  const ExpertDefaults defaults{"num_local_experts", 8, 2, "intermediate_size", decoder.config.intermediate};
  const Experts experts = read_experts(text_settings(settings.config), defaults, decoder.config.activation);
  const TokenFunction mixture = [=](const Value& x, const Module& layer) {
    const Module w = layer["block_sparse_moe"];
    // A softmax of the best logits alone equals the softmax of all, rescaled.
    const op::Route router{
        .top_k = experts.top_k, .scoring = Scoring::softmax, .bias = {}, .normalise = true, .scale = 1};
    return experts.mix(x, route(router, experts.score(x, w.first_of({"router.layer", "router"}))), w);
  };
  for (Layer& layer : decoder.layers) layer.feed_forward = mixture;
  decoder.has_experts = true;
  return {decoder};
}

}  // namespace windlass
