// A few small checks that stand for a graph: its kinds of layer, in its encodings and with its heads, at few rows and
// at many. They are quick enough to run before a back end serves.
#pragma once

#include "graph/conformance/conformance.h"

namespace windlass {

// Plain data, so that another process can run it.
struct SpotCheck {
  enum class Kind : std::uint8_t { linear, experts, attention, segments, recurrence, sampling };

  Kind kind = Kind::linear;
  int rows = 1;
  Encoding weights{};
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  bool has_window = false;
  bool has_sinks = false;
  bool has_gate = false;
  bool has_fp8_cache = false;

  // Distinct checks have distinct names.
  std::string name() const;
};

std::vector<SpotCheck> spot_checks_for(const Graph& graph, bool has_fp8_cache);

// A failure names the kernels that ran. Replaces the back end's KV cache.
CheckResult run_spot_check(Backend& backend, const SpotCheck& check);

}  // namespace windlass
