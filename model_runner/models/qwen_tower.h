// What the towers of Qwen2-VL, Qwen2.5-VL and Qwen3-VL share.
#pragma once

#include "model_runner/models/tower.h"
#include "model_runner/vision/grid_processor.h"

namespace windlass {

// A family fills in its defaults, and read_qwen_tower() replaces those that the checkpoint sets.
struct QwenTower {
  int depth = 32;
  int width = 1280;
  int heads = 16;
  int out_width = 0;
  double rope_theta = 10000;
  Activation activation = Activation::silu;
  std::vector<double> pixel_mean{0.48145466, 0.4578275, 0.40821073};
  std::vector<double> pixel_deviation{0.26862954, 0.26130258, 0.27577711};
  PixelScale pixel_scale{};
  GridOptions grid{.layout = {.patch = 14, .merge = 2, .frames = 2},
                   .image_pixels = {3136, 12845056},
                   .video_pixels = {3136, 12845056},
                   .image_token = 151655,
                   .video_token = 151656};

  Module module_in(const Module& root) const { return root.first_of({"model.visual", "visual"}); }
  Value embed(const Module& w, Bias bias) const;
  // Half of each head's pairs turn with the patch's row, and half with its column.
  Angles angles() const;
  // `w` is a block's `attn`.
  Value attention(const Value& x, const Module& w, const Angles& angles, const Value& segments) const;
  // From joined cells to the decoder's width.
  Value project_cells(const Value& cells, const Module& first, const Module& second) const;

  // With a processor made from `grid`.
  Tower finish(int levels, std::function<std::vector<Value>(const Module& root)> embeddings) const;
};

// `width_key` names the tower's width in `vision_config`.
QwenTower read_qwen_tower(const Settings& settings, const Decoder& decoder, const std::string& width_key,
                          QwenTower defaults);

// Indexes of a tower's blocks.
std::vector<std::int64_t> read_blocks(const Config& vision, const std::string& key,
                                      const std::vector<std::int64_t>& fallback, int depth);

}  // namespace windlass
