// Idefics3, SmolVLM and SmolVLM2: Llama behind a SigLIP tower that sees one tile at a time.
#include "model_runner/models/siglip.h"
#include "model_runner/vision/tile_processor.h"

namespace windlass {
namespace {

constexpr int kMaxLongestSide = 4096;

// Pixel shuffle is a cell of `scale_factor` patches a side.
TileOptions read_tiles(const Settings& settings, const Decoder& decoder) {
  limit_kwargs(settings.processor_kwargs, {"do_image_splitting", "size"});
  const Config vision = settings.config.child("vision_config");
  const Config processor = settings.processor_kwargs.over(settings.image_processor);
  const int tile = vision.size("image_size", 224);
  const int patch = vision.size("patch_size", 32);
  const int merge = settings.config.size("scale_factor", 2);
  if (tile < patch || tile / patch % merge != 0) settings.config.refuse("scale_factor", "must divide a tile's patches");
  if (tile > kMaxLongestSide) vision.refuse("image_size", "is too large");
  processor.child("max_image_size").require<std::int64_t>("longest_edge", tile);
  const int longest_side = processor.child("size").size("longest_edge", std::min(4 * tile, kMaxLongestSide));
  if (longest_side > kMaxLongestSide) {
    processor.child("size").refuse("longest_edge", "must be at most " + std::to_string(kMaxLongestSide));
  }
  return {.layout = {.patch = patch, .merge = merge, .table_side = tile / patch},
          .filter = read_filter(processor, Filter::lanczos),
          .tile = tile,
          .longest_side = longest_side,
          .split = processor.get("do_image_splitting", true),
          .image_token = read_token(settings.config, "image_token_id", 128257, decoder),
          .token_limit = settings.max_media_tokens};
}

}  // namespace

Architecture idefics3(const Settings& settings) {
  settings.config.child("text_config").require<std::string>("model_type", "llama");
  const Decoder decoder = llama(settings).decoder;
  const Siglip siglip = read_siglip(settings.config.child("vision_config"), 1152, 16);
  const TileOptions options = read_tiles(settings, decoder);
  const PixelScale scale = read_pixel_scale(settings.image_processor, {0.5}, {0.5});

  const auto embeddings = [=, layout = options.layout, hidden = decoder.config.hidden](const Module& root) {
    const Value cells = join_cells(siglip.encode(root["model.vision_model"], layout, scale));
    return std::vector{linear(cells, root["model.connector.modality_projection.proj"], hidden, Bias::no)};
  };
  const auto processor = std::make_shared<const TileProcessor>(options);
  const VisionInfo info{processor->cells_per_tile(), processor->max_tokens(), options.layout.patches_per_cell()};
  return {decoder, Tower{processor, info, 1, embeddings}};
}

}  // namespace windlass
