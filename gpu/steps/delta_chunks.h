// The host's side of kernels/delta_chunks.cl: the recurrence of prompts, as matrix products.
#pragma once

#include "gpu/steps/phases.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

class DeltaChunks {
 public:
  // It rounds operands to f16, which is within the error of a bf16 output.
  static bool suits(const Device& device, DType out) {
    return out == DType::bf16 && (device.tier() >= Tier::mma || device.traits().imitates_tensor_cores);
  }
  static bool is_long_enough(const StateRow& sequence) { return sequence.tokens >= args::kTokensInChunk; }

  // Its own scratch begins `scratch_offset` bytes in.
  DeltaChunks(Planner& planner, const args::Delta& sizes, std::int64_t most_tokens, std::size_t scratch_offset);

  // `sequences` are those of `delta` that follow the stepwise ones.
  void record(Recorder& recorder, const DeltaPhase& delta, std::span<const StateRow> sequences) const;

 private:
  std::size_t scratch_offset_;
  Kernel& factor_;
  Kernel& advance_;
};

}  // namespace windlass::gpu
