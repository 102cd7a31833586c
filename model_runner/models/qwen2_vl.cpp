// Qwen2-VL: Qwen2 with M-RoPE, behind a tower in which every patch sees its whole frame.
#include "model_runner/models/qwen_tower.h"

namespace windlass {

Decoder qwen2_vl_decoder(const Config& settings) {
  return qwen2_decoder(settings,
                       {.layers = 80,
                        .hidden = 8192,
                        .heads = 64,
                        .kv_heads = 8,
                        .intermediate = 29568,
                        .vocabulary = 152064,
                        .max_positions = 32768,
                        .epsilon = 1e-5,
                        .rope = RopeDefaults{.theta = 1e6, .mrope = MRope::chunked, .mrope_section = {16, 24, 24}},
                        .layer_types = qwen_layer_types(80)});
}

Architecture qwen2_vl(const Settings& settings) {
  const Decoder decoder = qwen2_vl_decoder(settings.config);
  const QwenTower tower = read_qwen_tower(settings, decoder, "embed_dim", {.activation = Activation::quick_gelu});
  const auto inner = static_cast<int>(tower.width * settings.config.child("vision_config").positive("mlp_ratio", 4));

  const auto embeddings = [=](const Module& root) {
    const Module w = tower.module_in(root);
    const Angles angles = tower.angles();
    const Value frames = whole_frames();
    Value x = tower.embed(w, Bias::no);
    for (int index = 0; index < tower.depth; ++index) {
      const Module block = w["blocks"][index];
      x = x + tower.attention(layer_norm(x, block["norm1"], kTowerEpsilon), block["attn"], angles, frames);
      const Value h = layer_norm(x, block["norm2"], kTowerEpsilon);
      x = x + plain_mlp(h, block["mlp.fc1"], block["mlp.fc2"], inner, tower.width, tower.activation);
    }
    const Value cells = join_cells(layer_norm(x, w["merger.ln_q"], kTowerEpsilon));
    return std::vector{tower.project_cells(cells, w["merger.mlp.0"], w["merger.mlp.2"])};
  };
  return {decoder, tower.finish(1, embeddings)};
}

}  // namespace windlass
