// Qwen3.5: Gated DeltaNet in most layers, and gated attention in the rest. Norms have a gain of 1 + weight. The tower
// is Qwen3-VL's without deepstack. `qwen3_5_moe` has experts in every layer, beside a shared one with a gate.
#include "model_runner/models/experts.h"
#include "model_runner/models/families.h"

namespace windlass {
namespace {

Attention::Equations gated_attention(Bias bias, float epsilon) {
  return [=](const Value& x, const Module& w, const AttentionStep& step) {
    const std::int64_t head_size = step.attention.head_size;
    // q_proj gives each head's query and then its gate.
    const std::int64_t both = 2 * head_size * step.attention.heads;
    const auto half_of_q_proj = [&](int half) {
      const Weight rows = alternate_runs(w["q_proj"].matrix({both, x.type().width()}), head_size, half);
      const Value product = linear(x, rows, w.precision());
      return bias == Bias::yes ? product + parameter(alternate_runs(w["q_proj"].bias(both), head_size, half)) : product;
    };
    const auto kv = [&](const char* name) { return linear(x, w[name], step.attention.kv_heads * head_size, bias); };
    const auto turn = [&](const Value& heads, const char* norm) {
      return rope(offset_rms_norm(split_heads(heads, head_size), w[norm], epsilon), step.angles);
    };
    const Value seen = step.attend(turn(half_of_q_proj(0), "q_norm"), turn(kv("k_proj"), "k_norm"),
                                   split_heads(kv("v_proj"), head_size));
    return linear(seen * activate(half_of_q_proj(1), Activation::sigmoid), w["o_proj"], x.type().width(), bias);
  };
}

Recurrence read_recurrence(const Config& text, const DecoderConfig& config) {
  if (config.activation != Activation::silu) text.refuse("hidden_act", "is not supported");
  if (read_activation(text, Activation::silu, "output_gate_type") != Activation::silu) {
    text.refuse("output_gate_type", "is not supported");
  }
  const auto size = [&](const char* key, int fallback) {
    constexpr int kMost = 4096;  // so that products of them cannot overflow
    if (text.size(key, fallback) > kMost) text.refuse(key, "must be at most " + std::to_string(kMost));
    return text.size(key, fallback);
  };
  const Recurrence recurrence{.key_heads = size("linear_num_key_heads", 16),
                              .value_heads = size("linear_num_value_heads", 32),
                              .key_size = size("linear_key_head_dim", 128),
                              .value_size = size("linear_value_head_dim", 128),
                              .taps = size("linear_conv_kernel_dim", 4),
                              .epsilon = config.epsilon};
  if (recurrence.value_heads % recurrence.key_heads != 0) {
    text.refuse("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  return recurrence;
}

LayerTypes layer_types(const Config& text, int layers) {
  text.require("use_sliding_window", false);
  const int interval = text.size("full_attention_interval", 4);
  return {read_layer_types(text, layers, LayerType::linear_attention,
                           [&](int layer) { return (layer + 1) % interval == 0; })};
}

Decoder hybrid_decoder(const Config& settings, DecoderDefaults defaults) {
  defaults.heads = 16;
  defaults.head_size = 256;
  defaults.vocabulary = 248320;
  defaults.max_positions = 32768;
  defaults.rope = {.rotated_share = 0.25, .mrope = MRope::interleaved, .mrope_section = {11, 11, 10}};
  defaults.layer_types = layer_types;
  const Config text = text_settings(settings);
  text.require("attn_output_gate", true);
  const DecoderConfig config = read_decoder_config(settings, defaults);
  const Recurrence recurrence = read_recurrence(text, config);

  Decoder decoder =
      uniform_decoder(config, gated_attention(read_bias(text, "attention_bias", Bias::no), config.epsilon),
                      gated_feed_forward(config, Bias::no));
  for (int index = 0; index < config.layers; ++index) {
    Layer& layer = decoder.layers[index];
    layer.mixer_norms.before = offset_rms_norm_named("input_layernorm", config.epsilon);
    if (config.layer_types[index] == LayerType::linear_attention) layer.mixer = recurrence;
    layer.feed_forward_norms.before = offset_rms_norm_named("post_attention_layernorm", config.epsilon);
  }
  decoder.final_norm = offset_rms_norm_named("norm", config.epsilon);
  return decoder;
}

TokenFunction mixture(const Config& text) {
  const Experts experts = read_experts(text, {"num_experts", 256, 8, "moe_intermediate_size", 512}, Activation::silu);
  const std::string key = "shared_expert_intermediate_size";
  const SizeSetting shared_width{text, key, text.size(key, 512)};
  return [=](const Value& x, const Module& layer) {
    const Module w = layer["mlp"];
    const Value routed =
        experts.mix(x, route({.top_k = experts.top_k, .normalise = true}, experts.score(x, w["gate"])), w);
    shared_width.check_rows(w["shared_expert.gate_proj"], shared_width.value);
    const Value shared = gated_mlp(x, w["shared_expert"], shared_width.value, Activation::silu, Bias::no);
    const Value gate = linear(x, w["shared_expert_gate"].float_matrix({1, x.type().width()}), w.precision());
    return shared * activate(gate, Activation::sigmoid) + routed;
  };
}

// Its layer is like those with full attention.
std::optional<MtpHead> mtp_head(const Decoder& decoder) {
  const auto like = std::ranges::find_if(
      decoder.layers, [](const Layer& layer) { return std::holds_alternative<Attention>(layer.mixer); });
  if (like == decoder.layers.end()) return {};
  const float epsilon = decoder.config.epsilon;
  return MtpHead{.module = "mtp",
                 .layer_module = "mtp.layers.0",
                 .projection = "fc",
                 .embedding_norm = offset_rms_norm_named("pre_fc_norm_embedding", epsilon),
                 .hidden_norm = offset_rms_norm_named("pre_fc_norm_hidden", epsilon),
                 .layer = *like,
                 .final_norm = offset_rms_norm_named("norm", epsilon),
                 .chains_after_norm = true};
}

// A checkpoint saved for text alone has no `vision_config`.
Architecture with_any_tower(const Settings& settings, const Decoder& decoder) {
  Architecture architecture{.decoder = decoder, .head = mtp_head(decoder)};
  if (settings.config.has("vision_config")) {
    architecture.tower =
        qwen3_tower(settings, decoder, {.has_deepstack = false, .image_token = 248056, .video_token = 248057});
  }
  return architecture;
}

}  // namespace

Architecture qwen3_5(const Settings& settings) {
  return with_any_tower(settings, hybrid_decoder(settings.config, {.kv_heads = 4, .intermediate = 12288}));
}

Architecture qwen3_5_moe(const Settings& settings) {
  Decoder decoder = hybrid_decoder(settings.config, {.layers = 40, .hidden = 2048, .kv_heads = 2});
  const TokenFunction feed_forward = mixture(text_settings(settings.config));
  for (Layer& layer : decoder.layers) layer.feed_forward = feed_forward;
  decoder.has_experts = true;
  return with_any_tower(settings, decoder);
}

}  // namespace windlass
