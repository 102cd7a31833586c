// A layer's experts, from whichever layout the checkpoint holds them in.
#pragma once

#include "model_runner/models/layers.h"

namespace windlass {

// A size from config.json, with its key, so that tensors which contradict it can name it.
struct SizeSetting {
  Config config;
  std::string key;
  int value = 0;

  // Throws "FILE: KEY = VALUE disagrees with the checkpoint, `fact`".
  [[noreturn]] void contradict(const std::string& fact) const;
  // Refuses the setting if `w` stores a `weight` that has other than `rows` rows.
  void check_rows(const Module& w, std::int64_t rows) const;
};

// Each is every expert's matrix, one after another.
struct ExpertWeights {
  Weight gate;
  Weight up;
  Weight down;
  Weight gate_bias{};  // these three are absent in most families
  Weight up_bias{};
  Weight down_bias{};
};

// `w` holds them, for E experts of width I in a stream of width H, as one of
//   separate     experts.N.gate_proj.weight, up_proj.weight and down_proj.weight;
//   fused        experts.gate_up_proj [E, 2I, H], gate rows first, and experts.down_proj [E, H, I];
//   transposed   the same names, as [E, H, 2I] and [E, I, H];
//   Granite's    fused, as input_linear.weight and output_linear.weight.
ExpertWeights read_expert_weights(const Module& w, const SizeSetting& count, const SizeSetting& width,
                                  std::int64_t hidden);

// gpt-oss's: transposed, with the gate's outputs and its partner's in turn, and with gate_up_proj_bias and
// down_proj_bias. `w` is `experts` itself.
ExpertWeights read_interleaved_experts(const Module& w, const SizeSetting& count, const SizeSetting& width,
                                       std::int64_t hidden);

}  // namespace windlass
