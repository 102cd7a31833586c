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
  const auto windows = [](const Config& config, int layers) {
    return one_window(config, layers, read_qwen_window(config));
  };
  const DecoderDefaults defaults{.layers = 24,
                                 .hidden = 2048,
                                 .kv_heads = 4,
                                 .intermediate = 6144,
                                 .vocabulary = 151936,
                                 .max_positions = 32768,
                                 .layer_types = windows};
  Decoder decoder = qwen3_decoder(settings.config, defaults);
  add_experts(decoder, text, {"num_experts", 128, 8, "moe_intermediate_size", 768}, text.get("norm_topk_prob", false));
  return {decoder};
}

Architecture qwen3_vl_moe(const Settings& settings) {
  const DecoderDefaults defaults{.layers = 24,
                                 .hidden = 2048,
                                 .heads = 16,
                                 .kv_heads = 16,
                                 .intermediate = 5632,
                                 .vocabulary = 151936,
                                 .max_positions = 128000,
                                 .rope = qwen3_vl_rope()};
  Decoder decoder = qwen3_decoder(settings.config, defaults);
  // transformers saves `true` in this family's text_config, and then heeds only the top level.
  decoder.config.tied = settings.config.get("tie_word_embeddings", false);
  add_experts(decoder, text_settings(settings.config), {"num_experts", 60, 4, "moe_intermediate_size", 1408}, true);
  return {decoder, qwen3_tower(settings, decoder)};
}

}  // namespace windlass
