// Qwen3 and Qwen3-VL with experts: a softmax router, and dense layers wherever the config puts them.
#include <algorithm>

#include "model_runner/models/experts.h"
#include "model_runner/models/families.h"

namespace windlass {
namespace {

void add_experts(Decoder& decoder, const Config& text, const ExpertDefaults& defaults, bool normalise) {
  const Experts experts = read_experts(text, defaults, decoder.config.activation);
  const TokenFunction mixture = [=](const Value& x, const Module& w) {
    const op::Route router{
        .top_k = experts.top_k, .scoring = Scoring::softmax, .bias = {}, .normalise = normalise, .scale = 1};
    return experts.mix(x, route(router, experts.score(x, w["mlp.gate"])), w["mlp"]);
  };

  decoder.has_experts = true;
  const auto listed = text.get<std::vector<std::int64_t>>("mlp_only_layers", {});
  const int step = text.size("decoder_sparse_step", 1);
  for (int index = 0; index < std::ssize(decoder.layers); ++index) {
    TokenFunction& feed_forward = decoder.layers[index].feed_forward;
    if (std::ranges::count(listed, index) > 0) {
      feed_forward = refusing_module("mlp.experts", text, "mlp_only_layers", feed_forward);
    } else if ((index + 1) % step != 0) {
      feed_forward = refusing_module("mlp.experts", text, "decoder_sparse_step", feed_forward);
    } else {
      feed_forward = refusing_module("mlp.down_proj", text, "mlp_only_layers, with decoder_sparse_step,", mixture);
    }
  }
}

}  // namespace

Architecture qwen3_moe(const Settings& settings) {
  const Config text = text_settings(settings.config);
  text.require("use_sliding_window", false);  // here it would apply to every layer
  Decoder decoder = qwen3_decoder(settings.config, {});
  add_experts(decoder, text, {"num_experts", 128, 8, "moe_intermediate_size", 768}, text.get("norm_topk_prob", false));
  return {decoder};
}

Architecture qwen3_vl_moe(const Settings& settings) {
  Decoder decoder = qwen3_decoder(settings.config, {.mrope = MRope::interleaved});
  // transformers saves `true` in this family's text_config, and then heeds only the top level.
  decoder.config.tied = settings.config.get("tie_word_embeddings", false);
  add_experts(decoder, text_settings(settings.config), {"num_experts", 60, 4, "moe_intermediate_size", 1408}, true);
  return {decoder, qwen3_tower(settings, decoder)};
}

}  // namespace windlass
