#include "gpu/steps/delta_chunks.h"

#include <algorithm>

namespace windlass::gpu {
namespace {

constexpr int kValuesInStrip = 32;

Kernel& chunk_kernel(Device& device, const char* name) {
  return device.kernel(
      {.file = "delta_chunks.cl",
       .name = name,
       .defines = {{"TYPE", code_of(DType::f16)}},  // bf16 has too few bits for the differences of sums
       .group_size = 128,
       .tier = std::min(device.tier(), Tier::mma)});
}

}  // namespace

DeltaChunks::DeltaChunks(Planner& planner, const args::Delta& sizes, std::int64_t most_tokens,
                         std::size_t scratch_offset)
    : scratch_offset_(scratch_offset),
      factor_(chunk_kernel(planner.device(), "factor_chunks")),
      advance_(chunk_kernel(planner.device(), "advance_by_chunks")) {
  // Each sequence has a whole chunk for its ragged one.
  const std::size_t most_chunks = 2 * most_tokens / args::kTokensInChunk;
  planner.reserve_upload(most_chunks * sizeof(args::DeltaChunk));
  planner.reserve_upload(most_chunks * sizeof(int));
  planner.reserve_scratch(scratch_offset + most_chunks * sizes.value_heads * sizeof(args::ChunkFactors));
}

void DeltaChunks::record(Recorder& recorder, const DeltaPhase& delta, std::span<const StateRow> sequences) const {
  std::vector<args::DeltaChunk> chunks;
  std::vector<int> first_chunks;
  for (const StateRow& sequence : sequences) {
    first_chunks.push_back(static_cast<int>(chunks.size()));
    const int end = sequence.first_token + sequence.tokens;
    for (int first = sequence.first_token; first < end; first += args::kTokensInChunk) chunks.push_back({first, end});
  }
  const args::Delta& sizes = delta.record;
  const Region factors = recorder.scratch() + scratch_offset_;
  recorder.launch(factor_, {std::ssize(chunks), sizes.value_heads}, sizes, delta.at,
                  recorder.upload(std::as_bytes(std::span(chunks))), factors);
  recorder.launch(advance_, {ceil_div(sizes.value_size, kValuesInStrip), sizes.value_heads, std::ssize(sequences)},
                  sizes, delta.at, recorder.upload(std::as_bytes(std::span(first_chunks))), factors);
}

}  // namespace windlass::gpu
