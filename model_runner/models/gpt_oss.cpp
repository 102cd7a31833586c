// gpt-oss: attention with sinks, through a window in every other layer, and experts with biases and a clamped gate.
#include "model_runner/models/experts.h"
#include "model_runner/models/families.h"

namespace windlass {
namespace {

constexpr float kLimit = 7;
constexpr const char* kRope =
    R"({"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false})";

Value clamped_gate(const Value& gate, const Value& up) {
  return activate(clamp(gate, {.high = kLimit}), Activation::quick_gelu) * (clamp(up, {-kLimit, kLimit}) + scalar(1));
}

TokenFunction mixture(const Config& text, const DecoderConfig& config) {
  text.require<double>("swiglu_limit", kLimit);
  const Experts experts =
      read_experts(text, {"num_local_experts", 128, 4, "intermediate_size", config.intermediate}, Activation::none);
  return [=](const Value& x, const Module& layer) {
    const Module w = layer["mlp"];
    const Value logits = experts.score(x, w["router"]) + parameter(w["router"].bias(experts.count.value));
    // A softmax of the best logits alone equals the softmax of all, rescaled.
    const Routing routing = route({.top_k = experts.top_k, .normalise = true}, logits);
    const ExpertWeights weights =
        read_interleaved_experts(w["experts"], experts.count, experts.width, x.type().width());
    return experts.mix(x, routing, weights, clamped_gate, w.precision());
  };
}

}  // namespace

Architecture gpt_oss(const Settings& settings) {
  const Config text = text_settings(settings.config);
  const auto windows = [](const Config& config, int layers) {
    return read_sliding_layers(config, layers, read_window(config, 128), [](int layer) { return layer % 2 == 1; });
  };
  const DecoderDefaults defaults{.layers = 36,
                                 .hidden = 2880,
                                 .heads = 64,
                                 .kv_heads = 8,
                                 .head_size = 64,
                                 .intermediate = 2880,
                                 .vocabulary = 201088,
                                 .max_positions = 131072,
                                 .epsilon = 1e-5,
                                 .rope = RopeDefaults{.theta = 150000, .settings = kRope},
                                 .layer_types = windows};
  const DecoderConfig config = read_decoder_config(settings.config, defaults);
  const Bias bias = read_bias(text, "attention_bias", Bias::yes);
  const auto attention = [bias](const Value& x, const Module& w, const AttentionStep& step) {
    const auto [q, k, v] = step.project(x, w, bias);
    const Value seen =
        step.attend(rope(q, step.angles), rope(k, step.angles), v, w.vector("sinks", step.attention.heads));
    return linear(seen, w["o_proj"], x.type().width(), bias);
  };
  Decoder decoder = uniform_decoder(config, attention, mixture(text, config));
  decoder.has_experts = true;
  return {decoder};
}

}  // namespace windlass
