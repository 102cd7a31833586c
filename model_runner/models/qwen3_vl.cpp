// Qwen3-VL: Qwen3 with interleaved M-RoPE. The tower has a learned position table, and some of its inner blocks feed
// the decoder's first layers (deepstack).
#include <algorithm>
#include <cmath>

#include "model_runner/models/qwen_tower.h"

namespace windlass {
namespace {

QwenTower tower_defaults(const Qwen3TowerDefaults& defaults) {
  return {.depth = 27,
          .width = 1152,
          .activation = Activation::gelu_tanh,
          .pixel_mean = {0.5},
          .pixel_deviation = {0.5},
          .grid = {.layout = {.patch = 16, .merge = 2, .frames = 2},
                   .image_pixels = {65536, 16777216},
                   .video_pixels = {4096, 25165824},
                   .time = VideoTime::text,
                   .image_token = defaults.image_token,
                   .video_token = defaults.video_token}};
}

// Adds the position table, sampled bilinearly.
Value add_positions(Value x, const Module& w, const PatchLayout& layout) {
  const Weight table = w.float_matrix({layout.table_side * layout.table_side, x.type().width()});
  for (int corner = 0; corner < std::ssize(port::kTableWeights); ++corner) {
    const Value weights = input(port::kTableWeights[corner], {DType::f32, {patch_count(layout), 1}});
    x = x + table_corner(table, layout, corner) * weights;
  }
  return x;
}

}  // namespace

Tower qwen3_tower(const Settings& settings, const Decoder& decoder, const Qwen3TowerDefaults& defaults) {
  const Config vision = settings.config.child("vision_config");
  QwenTower tower = read_qwen_tower(settings, decoder, "hidden_size", tower_defaults(defaults));
  tower.grid.layout.table_side = static_cast<int>(std::sqrt(vision.size("num_position_embeddings", 2304)));
  const int inner = vision.size("intermediate_size", 4304);
  const auto taps = defaults.has_deepstack ? read_blocks(vision, "deepstack_visual_indexes", {8, 16, 24}, tower.depth)
                                           : std::vector<std::int64_t>{};
  if (std::ssize(taps) >= decoder.config.layers ||
      std::ranges::adjacent_find(taps, std::greater_equal()) != taps.end()) {
    vision.refuse("deepstack_visual_indexes", "must rise, and be fewer than the decoder's layers");
  }

  const auto embeddings = [=](const Module& root) {
    const Module w = tower.module_in(root);
    const Angles angles = tower.angles();
    const Value frames = whole_frames();
    const auto norm = [](const Value& x, const Module& module) { return layer_norm(x, module, kTowerEpsilon); };
    const auto project = [&](const Value& cells, const Module& merger) {
      return tower.project_cells(cells, merger["linear_fc1"], merger["linear_fc2"]);
    };

    std::vector<Value> levels(1);
    Value x = add_positions(tower.embed(w, Bias::yes), w["pos_embed"], tower.grid.layout);
    for (int index = 0; index < tower.depth; ++index) {
      const Module block = w["blocks"][index];
      x = x + tower.attention(norm(x, block["norm1"]), block["attn"], angles, frames);
      const Value h = norm(x, block["norm2"]);
      x = x + plain_mlp(h, block["mlp.linear_fc1"], block["mlp.linear_fc2"], inner, tower.width, tower.activation);
      if (std::ranges::count(taps, index) > 0) {
        const Module merger = w["deepstack_merger_list"][static_cast<int>(levels.size()) - 1];
        levels.push_back(project(norm(join_cells(x), merger["norm"]), merger));
      }
    }
    levels.front() = project(join_cells(norm(x, w["merger.norm"])), w["merger"]);
    return levels;
  };
  return tower.finish(1 + static_cast<int>(taps.size()), embeddings);
}

RopeDefaults qwen3_vl_rope() { return {.theta = 500000, .mrope = MRope::interleaved, .mrope_section = {24, 20, 20}}; }

Architecture qwen3_vl(const Settings& settings) {
  const DecoderDefaults defaults{.kv_heads = 32,
                                 .head_size = 128,
                                 .intermediate = 22016,
                                 .vocabulary = 151936,
                                 .max_positions = 128000,
                                 .rope = qwen3_vl_rope()};
  const Decoder decoder = qwen3_decoder(settings.config, defaults);
  return {decoder, qwen3_tower(settings, decoder)};
}

}  // namespace windlass
