// Gemma 3: five sliding layers to a global one, each kind with its own RoPE, and norms that multiply by 1 + weight.
// `gemma3` adds SigLIP, and an image's tokens see each other in both directions.
#include <cmath>

#include "model_runner/models/gemma.h"
#include "model_runner/models/siglip.h"

namespace windlass {
namespace {

constexpr int kMaxImageSide = 4096;

LayerTypes read_gemma3_layers(const Config& text, int layers) {
  const int period = text.size("sliding_window_pattern", 6);
  return read_sliding_layers(text, layers, read_window(text, 4096),
                             [=](int layer) { return (layer + 1) % period == 0; });
}

Decoder read_decoder(const Config& settings) {
  const Config text = text_settings(settings);
  text.require("use_bidirectional_attention", false);
  if (text.has("attn_logit_softcapping")) text.refuse("attn_logit_softcapping", "is not supported");
  DecoderDefaults defaults = gemma_defaults();
  defaults.layers = 26;
  defaults.vocabulary = 262208;
  defaults.rope = {.theta = 1e6, .layer_type = "full_attention"};
  defaults.layer_types = read_gemma3_layers;
  const DecoderConfig config = read_decoder_config(settings, defaults);

  const GemmaNorm norm{&Module::offset_gain, config.epsilon};
  const Bias bias = read_bias(text, "attention_bias", Bias::no);
  Decoder decoder = gemma_decoder(config, norm, [=](const Value& x, const Module& w, const AttentionStep& step) {
    const auto [q, k, v] = step.project(x, w, bias);
    const Value seen = step.attend(rope(norm(q, w["q_norm"]), step.angles), rope(norm(k, w["k_norm"]), step.angles), v);
    return linear(seen, w["o_proj"], x.type().width(), bias);
  });

  const RopeDefaults sliding{.theta_key = "rope_local_base_freq", .layer_type = "sliding_attention"};
  const auto local = make_rotary(read_rope(settings, sliding, config.head_size, config.max_positions));
  for (int index = 0; index < config.layers; ++index) {
    Attention& attention = decoder.layers[index].attention();
    attention.scale = static_cast<float>(1 / std::sqrt(text.positive("query_pre_attn_scalar", 256)));
    if (config.layer_types[index] == LayerType::sliding_attention) attention.rotary = local;
  }
  return decoder;
}

// Averaging makes a cell of each square of patches.
ViewOptions read_view(const Settings& settings, const Decoder& decoder) {
  const Config& config = settings.config;
  const Config vision = config.child("vision_config");
  const int side = vision.size("image_size", 224);
  const int patch = vision.size("patch_size", 16);
  if (side > kMaxImageSide) vision.refuse("image_size", "is too large");
  if (side % patch != 0) vision.refuse("patch_size", "must divide image_size");
  const int cells = config.size("mm_tokens_per_image", 256);
  const auto across = static_cast<int>(std::sqrt(cells));
  if (across * across != cells || side / patch % across != 0) {
    config.refuse("mm_tokens_per_image", "must be a square whose side divides that of an image's patches");
  }
  limit_kwargs(settings.processor_kwargs, {"do_pan_and_scan"});
  settings.processor_kwargs.over(settings.image_processor).require("do_pan_and_scan", false);
  for (const char* key : {"height", "width"}) settings.image_processor.child("size").require<std::int64_t>(key, side);
  return {.layout = {.patch = patch, .merge = side / patch / across, .table_side = side / patch},
          .filter = read_filter(settings.image_processor, Filter::bilinear),
          .cells = cells,
          .text = ViewText{"<start_of_image>", "\n\n<start_of_image>", "<image_soft_token>", "<end_of_image>\n\n"},
          .image_token = read_token(config, config.has("image_token_id") ? "image_token_id" : "image_token_index",
                                    262144, decoder),
          .token_limit = settings.max_media_tokens};
}

Tower read_tower(const Settings& settings, const Decoder& decoder) {
  const Config vision = settings.config.child("vision_config");
  vision.require<std::string>("model_type", "siglip_vision_model");
  const Siglip siglip = read_siglip(vision, 768, 12);
  const ViewOptions view = read_view(settings, decoder);
  const PixelScale scale = read_pixel_scale(settings.image_processor, {0.5}, {0.5});
  return view_tower(view, [=, layout = view.layout, hidden = decoder.config.hidden](const Module& root) {
    const Module w = root.first_of({"model.vision_tower", "vision_tower"});
    const Module projector = root.first_of({"model.multi_modal_projector", "multi_modal_projector"});
    const Value patches = siglip.encode(w["vision_model"].exists() ? w["vision_model"] : w, layout, scale);
    const Value cells = offset_rms_norm(average_cells(patches), projector["mm_soft_emb_norm"], siglip.epsilon);
    return linear(cells, projector["mm_input_projection_weight"].transposed_matrix({siglip.width, hidden}),
                  root.precision());
  });
}

}  // namespace

Architecture gemma3_text(const Settings& settings) {
  Decoder decoder = read_decoder(settings.config);
  cap_logits(decoder, text_settings(settings.config), {&Module::offset_gain, decoder.config.epsilon});
  return {decoder};
}

// transformers caps no logits here, whatever the config says.
Architecture gemma3(const Settings& settings) {
  Decoder decoder = read_decoder(settings.config);
  for (Layer& layer : decoder.layers) layer.attention().two_way_images = true;
  return {decoder, read_tower(settings, decoder)};
}

}  // namespace windlass
