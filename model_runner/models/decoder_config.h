// The settings that all decoders share, read from config.json in any of its layouts.
#pragma once

#include "graph/op.h"
#include "model_runner/checkpoint/config.h"

namespace windlass {

// Which of M-RoPE's three axes turns each pair of channels.
enum class MRope : std::uint8_t { none, chunked, interleaved };

// What a family assumes where its config is silent.
struct DecoderDefaults {
  int head_size = 0;  // 0 means hidden / heads
  double epsilon = 1e-6;
  double rotated_share = 1;  // of each head; a family that rotates whole heads refuses any other share
  MRope mrope = MRope::none;
};

struct DecoderConfig {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int intermediate = 0;
  int vocabulary = 0;
  int max_positions = 0;
  int position_axes = 1;
  float epsilon = 0;
  Activation activation = Activation::silu;
  bool tied = false;
  op::RopeTables rope;
};

// `text_config`, over the top level.
Config text_settings(const Config& config);

// Refuses, by name, settings that would change the answer and are not computed.
DecoderConfig read_decoder_config(const Config& config, const DecoderDefaults& defaults);

// theta^(-j / pairs), for each pair j.
std::vector<float> rope_frequencies(double theta, int pairs);

}  // namespace windlass
