// Gemma 4's tower: Gemma's own blocks over an image of any shape, with learned positions and RoPE on both axes.
#include <algorithm>
#include <cmath>

#include "model_runner/models/gemma.h"
#include "model_runner/models/tower.h"

namespace windlass {
namespace {

constexpr int kMaxCellSide = 256;

struct PatchEncoder {
  int depth = 0;
  int width = 0;
  int heads = 0;
  int head_size = 0;
  int inner = 0;
  int positions = 0;  // along each axis
  double theta = 0;
  float epsilon = 0;
  Activation activation = Activation::gelu_tanh;
  bool clipped = false;
  bool standardised = false;
};

PatchEncoder read_encoder(const Config& vision) {
  const Config rope = vision.child("rope_parameters");
  if (rope.get<std::string>("rope_type", "axial") != "default") rope.require<std::string>("rope_type", "axial");
  const PatchEncoder encoder{.depth = vision.size("num_hidden_layers", 16),
                             .width = vision.size("hidden_size", 768),
                             .heads = vision.size("num_attention_heads", 12),
                             .head_size = vision.size("head_dim", 64),
                             .inner = vision.size("intermediate_size", 3072),
                             .positions = vision.size("position_embedding_size", 10240),
                             .theta = rope.over(vision).positive("rope_theta", 100),
                             .epsilon = static_cast<float>(vision.positive("rms_norm_eps", kTowerEpsilon)),
                             .activation = read_activation(vision, Activation::gelu_tanh, "hidden_activation"),
                             .clipped = vision.get("use_clipped_linears", false),
                             .standardised = vision.get("standardize", false)};
  if (encoder.head_size % 4 != 0) vision.refuse("head_dim", "must be a multiple of 4");
  if (vision.size("num_key_value_heads", 12) != encoder.heads) {
    vision.refuse("num_key_value_heads", "must equal num_attention_heads");
  }
  return encoder;
}

ViewOptions read_view(const Settings& settings, const Decoder& decoder, const PatchEncoder& encoder) {
  limit_kwargs(settings.processor_kwargs, {"max_soft_tokens"});
  const Config vision = settings.config.child("vision_config");
  const Config processor = settings.processor_kwargs.over(settings.image_processor);
  const auto agreed = [&](const char* key, int fallback) {
    const int value = vision.size(key, fallback);
    if (value > kMaxCellSide) vision.refuse(key, "is too large");
    if (processor.size(key, value) != value) processor.refuse(key, "differs from config.json");
    return value;
  };
  const PatchLayout layout{
      .patch = agreed("patch_size", 16), .merge = agreed("pooling_kernel_size", 3), .channels_last = true};
  const int cells = processor.size("max_soft_tokens", 280);
  if (std::ranges::count(kSoftTokenBudgets, cells) == 0) processor.refuse("max_soft_tokens", kSoftTokenRule);
  if (cells * layout.merge > encoder.positions) {
    vision.refuse("position_embedding_size", "is too small for an image of " + std::to_string(cells) + " tokens");
  }
  return {.layout = layout,
          .filter = read_filter(processor, Filter::bicubic),
          .cells = cells,
          .keeps_shape = true,
          .text = ViewText{"<|image|>", "<|image>", "<|image|>", "<image|>"},
          .image_token = read_gemma4_image_token(settings.config, decoder),
          .token_limit = settings.max_media_tokens};
}

// The projections of one input. With `use_clipped_linears`, each clamps what it reads and what it gives.
class Projections {
 public:
  Projections(Value x, bool clipped) : x_(std::move(x)), clipped_(clipped) {}

  Weight matrix(const Module& w, std::int64_t width) const { return w["linear"].matrix({width, x_.type().width()}); }
  Value operator()(const Module& w, std::int64_t width) { return (*this)(w, matrix(w, width)); }

  Value operator()(const Module& w, const Weight& weight) {
    if (!clipped_) return linear(x_, weight, w.precision());
    const op::Clamp in = bounds(w, "input");
    Value& clamped = clamped_[{in.low, in.high}];  // products of one value merge
    if (!clamped) clamped = clamp(x_, in);
    return clamp(linear(clamped, weight, w.precision()), bounds(w, "output"));
  }

 private:
  static op::Clamp bounds(const Module& w, const std::string& side) {
    const op::Clamp widest;
    const op::Clamp stored{std::max(w.number(side + "_min"), widest.low),
                           std::min(w.number(side + "_max"), widest.high)};
    if (!(stored.low <= stored.high)) throw CheckpointError(w[side].name() + "_min is not below " + side + "_max");
    return stored;
  }

  Value x_;
  bool clipped_;
  std::map<std::pair<float, float>, Value> clamped_;
};

// A head is stored as two halves, which turn with the column and with the row, and each pairs its own two quarters.
// Scores are the same in any order of channels, so q and k take the one in which all that is one rotate-half RoPE.
Weight in_rope_order(const Weight& stored, std::int64_t head_size) {
  const std::int64_t quarter = head_size / 4;
  std::vector<Weight> parts;
  for (std::int64_t head = 0; head < stored.rows(); head += head_size) {
    for (const int index : {2, 0, 3, 1}) parts.push_back(stored.slice_rows(head + index * quarter, quarter));
  }
  return Weight::stack(parts);
}

Value attention(const Value& x, const Module& w, const PatchEncoder& encoder, const Angles& angles,
                const Value& images) {
  const std::int64_t size = encoder.head_size;
  const std::int64_t total = encoder.heads * size;
  Projections project(x, encoder.clipped);
  const auto turned = [&](const char* projection, const char* norm) {
    const Value heads =
        split_heads(project(w[projection], in_rope_order(project.matrix(w[projection], total), size)), size);
    return rope(rms_norm(heads, in_rope_order(w[norm].gain(size), size), encoder.epsilon), angles);
  };
  const Value q = turned("q_proj", "q_norm");
  const Value k = turned("k_proj", "k_norm");
  const Value v = plain_rms_norm(split_heads(project(w["v_proj"], total), size), encoder.epsilon);
  const Value seen = flatten(segment_attention({.scale = 1, .precision = w.precision()}, q, k, v, images), 1);
  return Projections(seen, encoder.clipped)(w["o_proj"], encoder.width);
}

Value mlp(const Value& x, const Module& w, const PatchEncoder& encoder) {
  Projections project(x, encoder.clipped);
  const Value gate = activate(project(w["gate_proj"], encoder.inner), encoder.activation);
  return Projections(gate * project(w["up_proj"], encoder.inner), encoder.clipped)(w["down_proj"], encoder.width);
}

// Of each axis's table, only the rows that the longest view reaches are held.
Value embed_view(const Module& w, const PatchEncoder& encoder, const ViewOptions& view, const PixelScale& scale) {
  const Weight tables = w["position_embedding_table"].matrices({2, encoder.positions, encoder.width});
  const auto look_up = [&](std::int64_t axis, const char* places) {
    return embed(tables.slice_rows(axis * encoder.positions, std::int64_t{view.cells} * view.layout.merge),
                 input(places, {DType::i32, {patch_count(view.layout)}}));
  };
  return linear(patch_pixels(view.layout, scale), w["input_proj"], encoder.width, Bias::no) +
         (look_up(0, port::kPatchColumns) + look_up(1, port::kPatchRows));
}

Value encode(const Module& w, const PatchEncoder& encoder, const ViewOptions& view, const PixelScale& scale) {
  const Angles angles = patch_angles(view.layout, encoder.theta, encoder.head_size);
  const Value images = whole_frames();
  Value x = embed_view(w["patch_embedder"], encoder, view, scale);
  for (int index = 0; index < encoder.depth; ++index) {
    const Module block = w["encoder.layers"][index];
    const auto norm = [&](const Value& y, const char* name) { return rms_norm(y, block[name], encoder.epsilon); };
    x = x + norm(attention(norm(x, "input_layernorm"), block["self_attn"], encoder, angles, images),
                 "post_attention_layernorm");
    x = x + norm(mlp(norm(x, "pre_feedforward_layernorm"), block["mlp"], encoder), "post_feedforward_layernorm");
  }
  Value cells = average_cells(x) * scalar(std::sqrt(static_cast<float>(encoder.width)));
  if (!encoder.standardised) return cells;
  return (cells + parameter(scaled(w.vector("std_bias", encoder.width), -1))) *
         parameter(w.vector("std_scale", encoder.width));
}

}  // namespace

TokenId read_gemma4_image_token(const Config& config, const Decoder& decoder) {
  return read_token(config, "image_token_id", 258880, decoder);
}

Tower gemma4_tower(const Settings& settings, const Decoder& decoder) {
  const PatchEncoder encoder = read_encoder(settings.config.child("vision_config"));
  const ViewOptions view = read_view(settings, decoder, encoder);
  const PixelScale scale = read_unnormalised_pixel_scale(settings.image_processor);
  return view_tower(view, [=, hidden = decoder.config.hidden](const Module& root) {
    const Value cells = plain_rms_norm(encode(root["model.vision_tower"], encoder, view, scale), encoder.epsilon);
    return linear(cells, root["model.embed_vision.embedding_projection"], hidden, Bias::no);
  });
}

}  // namespace windlass
