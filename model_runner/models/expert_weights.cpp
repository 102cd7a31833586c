#include "model_runner/models/expert_weights.h"

namespace windlass {
namespace {

std::string shape_fact(const Module& tensor, const TensorShape& shape) {
  return "where " + tensor.name() + " is " + to_string(shape);
}

ExpertWeights read_separate(const Module& w, const SizeSetting& count, const SizeSetting& width, std::int64_t hidden) {
  if (w[count.value].exists()) count.contradict("which also has " + w[count.value].name());
  width.check_rows(w[0]["gate_proj"], width.value);
  std::vector<Weight> gates;
  std::vector<Weight> ups;
  std::vector<Weight> downs;
  for (int index = 0; index < count.value; ++index) {
    const Module expert = w[index];
    if (!expert.exists()) count.contradict("which has no " + expert.name());
    gates.push_back(expert["gate_proj"].matrix({width.value, hidden}));
    ups.push_back(expert["up_proj"].matrix({width.value, hidden}));
    downs.push_back(expert["down_proj"].matrix({hidden, width.value}));
  }
  return {Weight::stack(gates), Weight::stack(ups), Weight::stack(downs)};
}

// One of the two tensors can be square, but never both, so together they tell.
bool is_transposed(const Module& gate_up, const Module& down, const SizeSetting& count, const SizeSetting& width,
                   std::int64_t hidden) {
  const auto first = gate_up.stored_shape();
  const auto second = down.stored_shape();
  if (!first || !second || first->size() != 3) return false;
  if (first->front() != count.value) count.contradict(shape_fact(gate_up, *first));
  const std::int64_t inner = width.value;
  const bool upright = *first == TensorShape{count.value, 2 * inner, hidden};
  const bool turned = *first == TensorShape{count.value, hidden, 2 * inner};
  if (!upright && !turned) width.contradict(shape_fact(gate_up, *first));
  return turned && (!upright || *second == TensorShape{count.value, inner, hidden});
}

ExpertWeights read_fused(const Module& gate_up, const Module& down, const SizeSetting& count, const SizeSetting& width,
                         std::int64_t hidden, bool interleaved = false) {
  const std::int64_t inner = width.value;
  const bool transposed = is_transposed(gate_up, down, count, width, hidden) || (interleaved && gate_up.stored_shape());
  const auto read = [&](const Module& tensor, std::int64_t rows, std::int64_t columns, const Bands& bands) {
    return transposed ? tensor.transposed_matrices({count.value, columns, rows}, bands)
                      : tensor.matrices({count.value, rows, columns});
  };
  const Weight both = read(gate_up, 2 * inner, hidden, {inner, interleaved});
  return {alternate_runs(both, inner, 0), alternate_runs(both, inner, 1), read(down, hidden, inner, {hidden})};
}

}  // namespace

void SizeSetting::contradict(const std::string& fact) const {
  const std::string assumed = config.has(key) ? "" : "is missing, and its default of " + std::to_string(value) + " ";
  config.refuse(key, assumed + "disagrees with the checkpoint, " + fact);
}

void SizeSetting::check_rows(const Module& w, std::int64_t rows) const {
  const auto shape = w["weight"].stored_shape();
  if (shape && !shape->empty() && shape->front() != rows) contradict(shape_fact(w["weight"], *shape));
}

ExpertWeights read_expert_weights(const Module& w, const SizeSetting& count, const SizeSetting& width,
                                  std::int64_t hidden) {
  if (w["experts"][0].exists()) return read_separate(w["experts"], count, width, hidden);
  if (w["input_linear"].exists()) {
    return read_fused(w["input_linear.weight"], w["output_linear.weight"], count, width, hidden);
  }
  return read_fused(w["experts.gate_up_proj"], w["experts.down_proj"], count, width, hidden);
}

ExpertWeights read_interleaved_experts(const Module& w, const SizeSetting& count, const SizeSetting& width,
                                       std::int64_t hidden) {
  ExpertWeights weights = w[0].exists() ? read_separate(w, count, width, hidden)
                                        : read_fused(w["gate_up_proj"], w["down_proj"], count, width, hidden, true);
  if (w["gate_proj_bias"].stored_shape()) {
    weights.gate_bias = w["gate_proj_bias"].flattened({count.value, width.value});
    weights.up_bias = w["up_proj_bias"].flattened({count.value, width.value});
  } else {
    const Weight both = w["gate_up_proj_bias"].flattened({count.value, std::int64_t{2} * width.value});
    weights.gate_bias = alternate_elements(both, 0);
    weights.up_bias = alternate_elements(both, 1);
  }
  weights.down_bias = w["down_proj_bias"].flattened({count.value, hidden});
  return weights;
}

}  // namespace windlass
