// Idefics3 and SmolVLM: Llama behind a SigLIP tower that sees one tile at a time.
#include "model_runner/models/tower.h"
#include "model_runner/vision/tile_processor.h"

namespace windlass {
namespace {

constexpr int kMaxLongestSide = 4096;

struct Siglip {
  int depth;
  int width;
  int heads;
  int inner;
  float epsilon;
  Activation activation;
};

Siglip read_siglip(const Config& vision) {
  vision.require<std::int64_t>("num_channels", 3);
  const Siglip siglip{.depth = vision.size("num_hidden_layers", 12),
                      .width = vision.size("hidden_size", 1152),
                      .heads = vision.size("num_attention_heads", 16),
                      .inner = vision.size("intermediate_size", 3072),
                      .epsilon = static_cast<float>(vision.positive("layer_norm_eps", kTowerEpsilon)),
                      .activation = read_activation(vision, Activation::gelu_tanh)};
  if (siglip.width % siglip.heads != 0) vision.refuse("num_attention_heads", "must divide hidden_size");
  return siglip;
}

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

Value siglip_block(Value x, const Module& w, const Siglip& siglip, const Value& tiles) {
  const Value h = layer_norm(x, w["layer_norm1"], siglip.epsilon);
  const auto heads = [&](const char* name) {
    return split_heads(linear(h, w["self_attn"][name], siglip.width, Bias::yes), siglip.width / siglip.heads);
  };
  const Value seen = attend_within(tiles, {heads("q_proj"), heads("k_proj"), heads("v_proj")}, w.precision());
  x = x + linear(seen, w["self_attn.out_proj"], siglip.width, Bias::yes);
  const Value m = layer_norm(x, w["layer_norm2"], siglip.epsilon);
  return x + plain_mlp(m, w["mlp.fc1"], w["mlp.fc2"], siglip.inner, siglip.width, siglip.activation);
}

}  // namespace

Architecture idefics3(const Settings& settings) {
  settings.config.child("text_config").require<std::string>("model_type", "llama");
  const Decoder decoder = llama(settings).decoder;
  const Siglip siglip = read_siglip(settings.config.child("vision_config"));
  const TileOptions options = read_tiles(settings, decoder);
  const PixelScale scale = read_pixel_scale(settings.image_processor, {0.5}, {0.5});

  const auto embeddings = [=, layout = options.layout, hidden = decoder.config.hidden](const Module& root) {
    const Module w = root["model.vision_model"];
    const Weight table =
        w["embeddings.position_embedding"].matrix({layout.table_side * layout.table_side, siglip.width});
    const Value tiles = whole_frames();
    Value x = embed_patches(w["embeddings.patch_embedding"], siglip.width, Bias::yes, layout, scale) +
              table_corner(table, layout, 0);
    for (int index = 0; index < siglip.depth; ++index) x = siglip_block(x, w["encoder.layers"][index], siglip, tiles);
    const Value cells = join_cells(layer_norm(x, w["post_layernorm"], siglip.epsilon));
    return std::vector{linear(cells, root["model.connector.modality_projection.proj"], hidden, Bias::no)};
  };
  const auto processor = std::make_shared<const TileProcessor>(options);
  const VisionInfo info{processor->cells_per_tile(), processor->max_tokens(), options.layout.patches_per_cell()};
  return {decoder, Tower{processor, info, 1, embeddings}};
}

}  // namespace windlass
