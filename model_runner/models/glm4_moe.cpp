// GLM-4.5: rotate-half RoPE on part of each head, a sigmoid router with a selection bias, and shared experts. The
// first layers are dense.
#include "model_runner/models/experts.h"
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Attention::Equations attention(const Config& text, float epsilon) {
  const Bias bias = read_bias(text, "attention_bias", Bias::no);
  const bool normed = text.get("use_qk_norm", false);
  return [=](const Value& x, const Module& w, const AttentionStep& step) {
    const auto turn = [&](const Value& heads, const char* norm) {
      return rope(normed ? rms_norm(heads, w[norm], epsilon) : heads, step.angles);
    };
    const auto [q, k, v] = step.project(x, w, bias);
    return linear(step.attend(turn(q, "q_norm"), turn(k, "k_norm"), v), w["o_proj"], x.type().width(), Bias::no);
  };
}

TokenFunction mixture(const Config& text, Activation activation) {
  for (const char* key : {"n_group", "topk_group"}) text.require<std::int64_t>(key, 1);
  const Experts experts = read_experts(text, {"n_routed_experts", 128, 8, "moe_intermediate_size", 1408}, activation);
  const SizeSetting shared{text, "n_shared_experts", text.size("n_shared_experts", 1)};
  const bool normalise = text.get("norm_topk_prob", true);
  const auto scale = static_cast<float>(text.positive("routed_scaling_factor", 1));
  return [=](const Value& x, const Module& layer) {
    const Module w = layer["mlp"];
    const Value logits = experts.score(x, w["gate"]);
    const op::Route router{.top_k = experts.top_k,
                           .scoring = Scoring::sigmoid,
                           .bias = w["gate"].vector("e_score_correction_bias", experts.count.value),
                           .normalise = normalise,
                           .scale = scale};
    const Value routed = experts.mix(x, route(router, logits), w);
    const std::int64_t width = std::int64_t{shared.value} * experts.width.value;
    shared.check_rows(w["shared_experts.gate_proj"], width);
    return gated_mlp(x, w["shared_experts"], width, activation, Bias::no) + routed;
  };
}

// It is stored as the layer after the last, with copies of the embeddings and the output head that are not read.
MtpHead mtp_head(const Decoder& decoder, const TokenFunction& feed_forward) {
  const std::string module = "model.layers." + std::to_string(decoder.config.layers);
  const float epsilon = decoder.config.epsilon;
  Layer layer = decoder.layers.back();
  layer.feed_forward = feed_forward;
  return {.module = module,
          .layer_module = module,
          .projection = "eh_proj",
          .embedding_norm = rms_norm_named("enorm", epsilon),
          .hidden_norm = rms_norm_named("hnorm", epsilon),
          .layer = layer,
          .final_norm = rms_norm_named("shared_head.norm", epsilon),
          .blanks_first_embedding = true};
}

}  // namespace

Architecture glm4_moe(const Settings& settings) {
  const Config text = text_settings(settings.config);
  const DecoderDefaults defaults{.layers = 46,
                                 .heads = 96,
                                 .kv_heads = 8,
                                 .intermediate = 10944,
                                 .vocabulary = 151552,
                                 .max_positions = 131072,
                                 .epsilon = 1e-5,
                                 .rope = RopeDefaults{.rotated_share = 0.5}};
  const DecoderConfig config = read_decoder_config(settings.config, defaults);
  const std::string key = "first_k_dense_replace";
  const TokenFunction dense = refusing_module("mlp.experts", text, key, gated_feed_forward(config, Bias::no));
  const TokenFunction sparse = refusing_module("mlp.down_proj", text, key, mixture(text, config.activation));
  Decoder decoder = uniform_decoder(config, attention(text, config.epsilon), sparse);
  const auto dense_layers = std::min<std::int64_t>(text.get<std::int64_t>(key, 1), config.layers);
  for (int index = 0; index < dense_layers; ++index) decoder.layers[index].feed_forward = dense;
  decoder.has_experts = true;
  return {.decoder = decoder, .head = mtp_head(decoder, sparse)};
}

}  // namespace windlass
