#include "model_runner/models/recurrence.h"

namespace windlass {

LayerMemory Recurrence::memory() const {
  const std::int64_t page = std::int64_t{key_size} * value_size;
  return {.page = {.state_floats = page},
          .state_pages = value_heads + static_cast<int>(ceil_div(channels() * (taps - 1), page))};
}

Value Recurrence::mix(const Value& x, const Module& w, int layer, const PageTable& table) const {
  const auto project = [&](const char* name, std::int64_t width) { return linear(x, w[name], width, Bias::no); };
  const Value mixed =
      gated_delta({.layer = layer,
                   .key_heads = key_heads,
                   .key_size = key_size,
                   .taps = w["conv1d"].float_matrix({channels(), 1, taps}),
                   .log_decay = w.vector("A_log", value_heads),
                   .step_bias = w.vector("dt_bias", value_heads),
                   .norm = op::Norm{.epsilon = epsilon, .gain = w["norm"].gain(value_size)}},
                  {project("in_proj_qkv", channels()), project("in_proj_z", values()),
                   project("in_proj_b", value_heads), project("in_proj_a", value_heads), table.sequences, table.pages});
  return linear(mixed, w["out_proj"], x.type().width(), Bias::no);
}

}  // namespace windlass
