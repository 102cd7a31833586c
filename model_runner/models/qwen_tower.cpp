#include "model_runner/models/qwen_tower.h"

#include <algorithm>

namespace windlass {
namespace {

// `min_pixels` and `max_pixels` beat `size`, whose edges are areas too.
PixelLimits read_pixel_limits(const Config& processor, PixelLimits fallback) {
  const Config size = processor.child("size");
  const auto limit = [&](const char* key, const char* edge, std::int64_t otherwise) {
    return processor.size(key, size.size(edge, size.size(key, static_cast<int>(otherwise))));
  };
  return {limit("min_pixels", "shortest_edge", fallback.least), limit("max_pixels", "longest_edge", fallback.most)};
}

void read_layout(const Config& vision, const Config& processor, PatchLayout& layout) {
  for (const char* key : {"in_chans", "in_channels"}) vision.require<std::int64_t>(key, 3);
  const auto read = [&](const char* key, const char* processor_key, int& value) {
    value = vision.size(key, value);
    if (value > 256) vision.refuse(key, "is too large");
    if (processor.size(processor_key, value) != value) processor.refuse(processor_key, "differs from config.json");
  };
  read("patch_size", "patch_size", layout.patch);
  read("spatial_merge_size", "merge_size", layout.merge);
  read("temporal_patch_size", "temporal_patch_size", layout.frames);
}

void read_grid(const Settings& settings, const Decoder& decoder, GridOptions& grid) {
  const Config& kwargs = settings.processor_kwargs;
  limit_kwargs(kwargs, {"min_pixels", "max_pixels", "size"});
  if (kwargs.size("min_pixels", 1) > kwargs.size("max_pixels", Config::kMaxSize)) {
    kwargs.refuse("min_pixels", "is more than max_pixels");
  }
  read_layout(settings.config.child("vision_config"), settings.image_processor, grid.layout);
  grid.filter = read_filter(settings.image_processor, Filter::bicubic);
  grid.image_pixels = read_pixel_limits(kwargs, read_pixel_limits(settings.image_processor, grid.image_pixels));
  grid.video_pixels = read_pixel_limits(settings.video_processor, grid.video_pixels);
  if (grid.time != VideoTime::text) grid.video_pixels = read_pixel_limits(kwargs, grid.video_pixels);
  grid.image_token = read_token(settings.config, "image_token_id", grid.image_token, decoder);
  grid.video_token = read_token(settings.config, "video_token_id", grid.video_token, decoder);
  grid.token_limit = settings.max_media_tokens;
}

}  // namespace

QwenTower read_qwen_tower(const Settings& settings, const Decoder& decoder, const std::string& width_key,
                          QwenTower defaults) {
  const Config vision = settings.config.child("vision_config");
  QwenTower tower = std::move(defaults);
  tower.depth = vision.size("depth", tower.depth);
  tower.width = vision.size(width_key, tower.width);
  tower.heads = vision.size("num_heads", tower.heads);
  if (tower.width % tower.heads != 0 || tower.width / tower.heads % 4 != 0) {
    vision.refuse("num_heads", "must leave each head a multiple of 4 channels");
  }
  tower.out_width = decoder.config.hidden;
  tower.rope_theta = vision.child("rope_parameters").positive("rope_theta", tower.rope_theta);
  tower.activation = read_activation(vision, tower.activation);
  tower.pixel_scale = read_pixel_scale(settings.image_processor, tower.pixel_mean, tower.pixel_deviation);
  if (read_pixel_scale(settings.video_processor.over(settings.image_processor), tower.pixel_mean,
                       tower.pixel_deviation) != tower.pixel_scale) {
    settings.video_processor.refuse("image_mean", "with image_std and rescale_factor must be the same as for images");
  }
  read_grid(settings, decoder, tower.grid);
  return tower;
}

std::vector<std::int64_t> read_blocks(const Config& vision, const std::string& key,
                                      const std::vector<std::int64_t>& fallback, int depth) {
  std::vector<std::int64_t> blocks = vision.get(key, fallback);
  if (std::ranges::any_of(blocks, [&](std::int64_t block) { return block < 0 || block >= depth; })) {
    vision.refuse(key, "must name blocks from 0 to " + std::to_string(depth - 1));
  }
  return blocks;
}

Value QwenTower::embed(const Module& w, Bias bias) const {
  return embed_patches(w["patch_embed.proj"], width, bias, grid.layout, pixel_scale);
}

Angles QwenTower::angles() const { return patch_angles(grid.layout, rope_theta, width / heads); }

Value QwenTower::attention(const Value& x, const Module& w, const Angles& angles, const Value& segments) const {
  const auto apart = [&](const char* name) { return linear(x, w[name], width, Bias::yes); };
  std::vector<Value> qkv = w["q"].exists() ? std::vector{apart("q"), apart("k"), apart("v")}
                                           : linear_parts(x, w["qkv"], 3, width, Bias::yes);
  for (Value& part : qkv) part = split_heads(part, width / heads);
  const Value seen = attend_within(segments, {rope(qkv[0], angles), rope(qkv[1], angles), qkv[2]}, w.precision());
  return linear(seen, w["proj"], width, Bias::yes);
}

Value QwenTower::project_cells(const Value& cells, const Module& first, const Module& second) const {
  return plain_mlp(cells, first, second, cells.type().width(), out_width, Activation::gelu);
}

Tower QwenTower::finish(int levels, std::function<std::vector<Value>(const Module& root)> embeddings) const {
  const auto processor = std::make_shared<const GridProcessor>(grid);
  const VisionInfo info{processor->max_batch_cells(), processor->max_tokens(), grid.layout.patches_per_cell()};
  return {processor, info, levels, std::move(embeddings)};
}

}  // namespace windlass
