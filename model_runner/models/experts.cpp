#include "model_runner/models/experts.h"

namespace windlass {
namespace {

constexpr int kMaxExperts = 4096;

// transformers takes `num_local_experts` for any family's count, and saves some families' under it.
SizeSetting read_count(const Config& text, const ExpertDefaults& defaults) {
  const std::string alias = "num_local_experts";
  const std::string key = !text.has(defaults.count_key) && text.has(alias) ? alias : defaults.count_key;
  const int count = text.size(key, defaults.count);
  if (text.size(alias, count) != count) text.refuse(alias, "differs from " + key);
  if (count > kMaxExperts) text.refuse(key, "must be at most " + std::to_string(kMaxExperts));
  return {text, key, count};
}

}  // namespace

Experts read_experts(const Config& text, const ExpertDefaults& defaults, Activation activation) {
  Experts experts{.count = read_count(text, defaults),
                  .width = SizeSetting{text, defaults.width_key, text.size(defaults.width_key, defaults.width)},
                  .top_k = text.size(defaults.top_k_key, defaults.top_k),
                  .activation = activation};
  if (experts.top_k > experts.count.value) text.refuse(defaults.top_k_key, "is more than " + experts.count.key);
  return experts;
}

Value Experts::score(const Value& x, const Module& router) const {
  count.check_rows(router, count.value);
  return linear(x, router.float_matrix({count.value, x.type().width()}), router.precision());
}

Value Experts::mix(const Value& x, const Routing& routing, const Module& w) const {
  const Gate gated = [&](const Value& gate, const Value& up) { return activate(gate, activation) * up; };
  return mix(x, routing, read_expert_weights(w, count, width, x.type().width()), gated, w.precision());
}

Value Experts::mix(const Value& x, const Routing& routing, const ExpertWeights& weights, const Gate& gate,
                   DType precision) const {
  const auto product = [&](const Value& input, const Weight& weight, const Weight& bias) {
    return expert_linear(input, routing.choices, weight, count.value, precision, bias);
  };
  const Value inner = gate(product(x, weights.gate, weights.gate_bias), product(x, weights.up, weights.up_bias));
  const Value outputs = product(inner, weights.down, weights.down_bias);
  // f16 would overflow where a scaled product does not.
  return expert_sum({precision == DType::bf16 ? DType::bf16 : DType::f32}, outputs, routing.weights);
}

TokenFunction refusing_module(const char* module, const Config& text, const std::string& key,
                              TokenFunction feed_forward) {
  return [=, feed_forward = std::move(feed_forward)](const Value& x, const Module& w) {
    if (w[module].exists()) text.refuse(key, "disagrees with the checkpoint, which has " + w[module].name());
    return feed_forward(x, w);
  };
}

}  // namespace windlass
