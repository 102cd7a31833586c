// Qwen2.5-VL: Qwen2 with M-RoPE, behind a tower whose blocks mostly attend within windows.
#include <algorithm>

#include "model_runner/models/qwen_tower.h"

namespace windlass {

Architecture qwen2_5_vl(const Settings& settings) {
  const Decoder decoder = qwen2_vl_decoder(settings.config);
  const Config vision = settings.config.child("vision_config");
  QwenTower tower = read_qwen_tower(settings, decoder, "hidden_size", {});
  tower.grid.time = VideoTime::seconds;
  tower.grid.positions_per_second = vision.positive("tokens_per_second", 4);
  tower.grid.layout.window = vision.size("window_size", 112) / tower.grid.layout.cell_side();
  if (tower.grid.layout.window == 0) vision.refuse("window_size", "is smaller than a merged patch");
  const int inner = vision.size("intermediate_size", 3420);
  const auto full_blocks = read_blocks(vision, "fullatt_block_indexes", {7, 15, 23, 31}, tower.depth);

  const auto embeddings = [=](const Module& root) {
    const Module w = tower.module_in(root);
    const Angles angles = tower.angles();
    const Value full = whole_frames();
    const Value windowed = windows();
    Value x = tower.embed(w, Bias::no);
    for (int index = 0; index < tower.depth; ++index) {
      const Module block = w["blocks"][index];
      const Value& segments = std::ranges::count(full_blocks, index) > 0 ? full : windowed;
      x = x + tower.attention(rms_norm(x, block["norm1"], kTowerEpsilon), block["attn"], angles, segments);
      x = x + gated_mlp(rms_norm(x, block["norm2"], kTowerEpsilon), block["mlp"], inner, tower.activation, Bias::yes);
    }
    const Value cells = join_cells(rms_norm(x, w["merger.ln_q"], kTowerEpsilon));
    return std::vector{tower.project_cells(cells, w["merger.mlp.0"], w["merger.mlp.2"])};
  };
  return {decoder, tower.finish(1, embeddings)};
}

}  // namespace windlass
