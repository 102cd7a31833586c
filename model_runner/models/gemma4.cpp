// Gemma 4: Gemma 3's layers with plain gains, unscaled scores, a norm on v, wider global heads and a factor on each
// layer's output. The 26B adds experts beside each MLP. E2B and E4B give each layer an input of its own, and their last
// layers read earlier ones' keys and values.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "model_runner/models/experts.h"
#include "model_runner/models/gemma.h"
#include "model_runner/models/tower.h"

namespace windlass {
namespace {

const RopeDefaults kSlidingRope{.layer_type = "sliding_attention"};
const RopeDefaults kGlobalRope{.theta = 1e6,
                               .settings = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})",
                               .layer_type = "full_attention"};

// transformers makes the last layer global, whatever the config says.
LayerTypes read_gemma4_layers(const Config& text, int layers) {
  LayerTypes result =
      read_sliding_layers(text, layers, read_window(text, 512), [](int layer) { return (layer + 1) % 6 == 0; });
  result.types.back() = LayerType::full_attention;
  return result;
}

// A size that may be 0.
int read_count(const Config& text, const char* key, int fallback) {
  return text.get<std::int64_t>(key, fallback) == 0 ? 0 : text.size(key, fallback);
}

// Where k_proj also gives v, it is applied twice: each use then has an epilogue, and they merge into one product.
Attention::Equations attention(const GemmaNorm& norm, Bias bias, const char* v_proj) {
  return [=](const Value& x, const Module& w, const AttentionStep& step) {
    const Attention& layer = step.attention;
    const auto heads = [&](const char* name, int count) { return step.project(x, w[name], count, bias); };
    const Value q = rope(norm(heads("q_proj", layer.heads), w["q_norm"]), step.angles);
    const Value seen = layer.kv_source
                           ? step.attend(q)
                           : step.attend(q, rope(norm(heads("k_proj", layer.kv_heads), w["k_norm"]), step.angles),
                                         plain_rms_norm(heads(v_proj, layer.kv_heads), norm.epsilon));
    return linear(seen, w["o_proj"], x.type().width(), bias);
  };
}

// Published configs have two keys for the global layers. transformers 5.17 saves them as `per_layer_config`.
void read_heads(const Config& text, int index, bool global, Attention& attention) {
  const Config all = text.child("per_layer_config");
  Config own;
  for (const std::string& key : all.keys()) {
    if (key.substr(std::min(key.find_first_not_of('0'), key.size() - 1)) == std::to_string(index)) own = all.child(key);
  }
  for (const std::string& key : own.keys()) {
    if (key != "head_dim" && key != "num_key_value_heads") own.refuse(key, "is not supported for one layer alone");
  }
  const bool by_type = global && !text.has("per_layer_config");
  const Config& source = by_type ? text : own;
  attention.head_size = by_type ? text.size("global_head_dim", 512) : own.size("head_dim", attention.head_size);
  if (by_type && !text.get("attention_k_eq_v", false)) return;
  const char* key = by_type ? "num_global_key_value_heads" : "num_key_value_heads";
  attention.kv_heads = source.size(key, attention.kv_heads);
  if (attention.heads % attention.kv_heads != 0) source.refuse(key, "must divide num_attention_heads");
}

void shape_attention(Decoder& decoder, const Config& settings, const GemmaNorm& norm) {
  const Config text = text_settings(settings);
  const bool two_way = text.has("use_bidirectional_attention") && settings.has("vision_config");
  text.require<std::string>("use_bidirectional_attention", "vision");
  std::map<std::pair<bool, int>, std::shared_ptr<const Rotary>> rotaries;
  for (int index = 0; index < decoder.config.layers; ++index) {
    Attention& layer = decoder.layers[index].attention();
    const bool global = decoder.config.layer_types[index] == LayerType::full_attention;
    read_heads(text, index, global, layer);
    auto& rotary = rotaries[{global, layer.head_size}];
    if (!rotary) {
      rotary = make_rotary(
          read_rope(settings, global ? kGlobalRope : kSlidingRope, layer.head_size, decoder.config.max_positions));
    }
    layer.rotary = rotary;
    layer.scale = 1;
    layer.two_way_images = two_way && !global;
    layer.equations = attention(norm, read_bias(text, "attention_bias", Bias::no),
                                global && text.get("attention_k_eq_v", false) ? "k_proj" : "v_proj");
  }
}

// Each of the last layers reads the keys and values of the last earlier one of its type.
void share_keys(Decoder& decoder, const Config& text) {
  const char* key = "num_kv_shared_layers";
  const std::vector<LayerType>& types = decoder.config.layer_types;
  const int first = std::max(0, decoder.config.layers - read_count(text, key, 0));
  DecoderConfig wide = decoder.config;
  if (text.get("use_double_wide_mlp", false)) wide.intermediate = std::min(wide.intermediate, INT32_MAX / 2) * 2;
  for (int index = first; index < decoder.config.layers; ++index) {
    int source = first - 1;
    while (source >= 0 && types[source] != types[index]) --source;
    if (source < 0) text.refuse(key, "must leave a layer of each type with keys and values of its own");
    Layer& layer = decoder.layers[index];
    layer.mixer = decoder.layers[source].mixer;
    layer.attention().kv_source = source;
    layer.feed_forward = gated_feed_forward(wide, Bias::no);
  }
}

// The MLP, the router and the experts each norm the stream for themselves.
void add_experts(Decoder& decoder, const Config& text, const GemmaNorm& norm) {
  const ExpertDefaults keys{"num_experts",           text.size("num_experts"),           text.size("top_k_experts"),
                            "moe_intermediate_size", text.size("moe_intermediate_size"), "top_k_experts"};
  const Experts experts = read_experts(text, keys, decoder.config.activation);
  const auto choose = [=](const Value& x, const Module& w) {
    const std::int64_t width = x.type().width();
    const Weight gain = scaled(w.vector("scale", width), 1 / std::sqrt(static_cast<float>(width)));
    const auto [choices, weights] = route({.top_k = experts.top_k, .scoring = Scoring::softmax, .normalise = true},
                                          experts.score(rms_norm(x, gain, norm.epsilon), w["proj"]));
    const Dim rows = x.shape().front();
    const Value flat = reshape(choices, {Dim{rows.symbol, rows.factor * experts.top_k}});
    const Value scales = gather(parameter(w.vector("per_expert_scale", experts.count.value)), flat, 0);
    return Routing{choices, weights * reshape(scales, weights.shape())};
  };
  for (Layer& layer : decoder.layers) {
    layer.feed_forward = [=, before = layer.feed_forward_norms.before, mlp = layer.feed_forward](const Value& x,
                                                                                                 const Module& w) {
      const Value mixed = experts.mix(norm(x, w["pre_feedforward_layernorm_2"]), choose(x, w["router"]), w);
      return norm(mlp(before(x, w), w), w["post_feedforward_layernorm_1"]) +
             norm(mixed, w["post_feedforward_layernorm_2"]);
    };
    layer.feed_forward_norms.before = [](const Value& x, const Module& /*w*/) { return x; };
  }
  decoder.has_experts = true;
}

Weight with_row_replaced(const Weight& table, std::int64_t row, std::int64_t by) {
  std::vector<Weight> parts;
  if (row > 0) parts.push_back(table.slice_rows(0, row));
  parts.push_back(table.slice_rows(by, 1));
  if (row + 1 < table.rows()) parts.push_back(table.slice_rows(row + 1, table.rows() - row - 1));
  return Weight::stack(parts);
}

// (a + b) / sqrt(2), where a is a second embedding of the token and b a projection of the first. The constants join
// the lookup's scale and the norm's gain and epsilon. An image's tokens look up the padding token's row.
void add_layer_inputs(Decoder& decoder, const Config& settings, int width) {
  const Config text = text_settings(settings);
  const DecoderConfig& config = decoder.config;
  if (text.size("vocab_size_per_layer_input", 262144) != config.vocabulary) {
    text.refuse("vocab_size_per_layer_input", "must equal vocab_size");
  }
  const TokenId pad = read_token(text, "pad_token_id", 0, decoder);
  const TokenId image = settings.has("vision_config") ? read_gemma4_image_token(settings, decoder) : pad;
  decoder.layer_inputs = [=](const Value& embeddings, const Lookup& look_up, const Module& w) {
    constexpr float kHalfRoot = std::numbers::sqrt2_v<float> / 2;
    const std::int64_t total = std::int64_t{config.layers} * width;
    const Weight table = w["embed_tokens_per_layer"].vocabulary_matrix({config.vocabulary, total});
    const float root = round_to(w.type(), std::sqrt(static_cast<float>(width)));
    const Value a = look_up(with_row_replaced(table, image, pad), root * kHalfRoot);
    const Value b = rms_norm(split_heads(linear(embeddings, w["per_layer_model_projection"], total, Bias::no), width),
                             scaled(w["per_layer_projection_norm"].gain(width), kHalfRoot),
                             config.epsilon * static_cast<float>(config.hidden));
    return split(a + flatten(b, 1), -1, config.layers);
  };
}

Layer::Finish finish_layer(const GemmaNorm& norm, Activation activation) {
  return [=](const Value& stream, const Value& own_input, const Module& w) {
    Value x = stream;
    if (own_input) {
      const Value gate = activate(linear(x, w["per_layer_input_gate"], own_input.type().width(), Bias::no), activation);
      const Value added = linear(gate * own_input, w["per_layer_projection"], x.type().width(), Bias::no);
      x = x + norm(added, w["post_per_layer_input_norm"]);
    }
    return x * scalar(w.vector("layer_scalar", 1).read_floats().front());
  };
}

}  // namespace

Architecture gemma4(const Settings& settings) {
  const Config text = text_settings(settings.config);
  DecoderDefaults defaults = gemma_defaults();
  defaults.layers = 30;
  defaults.vocabulary = 262144;
  defaults.rope = kGlobalRope;
  defaults.layer_types = read_gemma4_layers;
  const DecoderConfig config = read_decoder_config(settings.config, defaults);

  const GemmaNorm norm{&Module::gain, config.epsilon};
  Decoder decoder = gemma_decoder(config, norm, {});
  shape_attention(decoder, settings.config, norm);
  share_keys(decoder, text);
  if (text.get("enable_moe_block", false)) add_experts(decoder, text, norm);
  if (const int width = read_count(text, "hidden_size_per_layer_input", 256)) {
    add_layer_inputs(decoder, settings.config, width);
  }
  for (Layer& layer : decoder.layers) layer.finish = finish_layer(norm, config.activation);
  cap_logits(decoder, text, norm);
  if (!settings.config.has("vision_config")) return {decoder};
  return {decoder, gemma4_tower(settings, decoder)};
}

}  // namespace windlass
