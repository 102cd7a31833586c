// RoPE's frequencies, from any of the ways that config.json spells and scales them.
#pragma once

#include <optional>

#include "graph/op.h"
#include "model_runner/checkpoint/config.h"

namespace windlass {

// Which of M-RoPE's three axes turns each pair of channels.
enum class MRope : std::uint8_t { none, chunked, interleaved };

// What a family assumes where its config is silent.
struct RopeDefaults {
  double theta = 10000;
  const char* theta_key = "rope_theta";   // its name outside `rope_parameters`
  std::optional<double> rotated_share{};  // of each head; a family that has none rotates whole heads, or refuses
  MRope mrope = MRope::none;
  std::vector<std::int64_t> mrope_section{};
  int original_context = 0;
  const char* settings = "{}";  // as JSON, all of `rope_parameters`
  // In a family whose `rope_parameters` has an object for each type of layer, the one to read.
  std::string layer_type{};
};

struct RopeConfig {
  op::RopeTables tables;
  // What the model was first trained on. A longer sequence takes the `long_frequencies`, if there are any.
  int original_context = 0;
  int max_positions = 0;  // which YaRN may extend
  Config settings;        // for the keys that a family reads itself
};

// `config` is all of config.json.
RopeConfig read_rope(const Config& config, const RopeDefaults& defaults, int head_size, int max_positions);

// theta^(-j / pairs), for each pair j.
std::vector<float> rope_frequencies(double theta, int pairs);

}  // namespace windlass
