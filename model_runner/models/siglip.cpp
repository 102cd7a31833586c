#include "model_runner/models/siglip.h"

namespace windlass {
namespace {

Value block(Value x, const Module& w, const Siglip& siglip, const Value& views) {
  const Value h = layer_norm(x, w["layer_norm1"], siglip.epsilon);
  const auto heads = [&](const char* name) {
    return split_heads(linear(h, w["self_attn"][name], siglip.width, Bias::yes), siglip.width / siglip.heads);
  };
  const Value seen = attend_within(views, {heads("q_proj"), heads("k_proj"), heads("v_proj")}, w.precision());
  x = x + linear(seen, w["self_attn.out_proj"], siglip.width, Bias::yes);
  const Value m = layer_norm(x, w["layer_norm2"], siglip.epsilon);
  return x + plain_mlp(m, w["mlp.fc1"], w["mlp.fc2"], siglip.inner, siglip.width, siglip.activation);
}

}  // namespace

Siglip read_siglip(const Config& vision, int width, int heads) {
  vision.require<std::int64_t>("num_channels", 3);
  const Siglip siglip{.depth = vision.size("num_hidden_layers", 12),
                      .width = vision.size("hidden_size", width),
                      .heads = vision.size("num_attention_heads", heads),
                      .inner = vision.size("intermediate_size", 3072),
                      .epsilon = static_cast<float>(vision.positive("layer_norm_eps", kTowerEpsilon)),
                      .activation = read_activation(vision, Activation::gelu_tanh)};
  if (siglip.width % siglip.heads != 0) vision.refuse("num_attention_heads", "must divide hidden_size");
  return siglip;
}

Value Siglip::encode(const Module& w, const PatchLayout& layout, const PixelScale& scale) const {
  const Weight table = w["embeddings.position_embedding"].float_matrix({layout.table_side * layout.table_side, width});
  const Value views = whole_frames();
  Value x =
      embed_patches(w["embeddings.patch_embedding"], width, Bias::yes, layout, scale) + table_corner(table, layout, 0);
  for (int index = 0; index < depth; ++index) x = block(x, w["encoder.layers"][index], *this, views);
  return layer_norm(x, w["post_layernorm"], epsilon);
}

}  // namespace windlass
