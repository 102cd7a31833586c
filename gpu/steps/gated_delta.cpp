// op::GatedDelta, by the phases of kernels/gated_delta.cl.
#include <algorithm>
#include <cmath>

#include "gpu/steps/chain.h"
#include "gpu/steps/delta_chunks.h"
#include "gpu/steps/host_records.h"

namespace windlass::gpu {
namespace {

using enum op::GatedDelta::Operand;

static_assert(args::kNoState == StateRow::kZeros && sizeof(args::DeltaSequence) == sizeof(StateRow));

// With these a head is four work-groups, so that one prompt fills a large GPU.
constexpr int kGroup = 128;
constexpr int kKeyParts = 4;
constexpr int kHeadQuads = args::kWidestDeltaHead / 4;

std::vector<float> taps_by_channel(const Weight& taps) {
  const std::vector<float> values = taps.read_floats();
  std::vector<float> transposed(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    transposed[i % taps.columns() * taps.rows() + i / taps.columns()] = values[i];
  }
  return transposed;
}

std::vector<float> rates_and_biases(const op::GatedDelta& delta) {
  const std::vector<float> logs = delta.log_decay.read_floats();
  const std::vector<float> biases = delta.step_bias.read_floats();
  std::vector<float> pairs;
  for (std::size_t head = 0; head < logs.size(); ++head)
    pairs.insert(pairs.end(), {std::exp(logs[head]), biases[head]});
  return pairs;
}

std::vector<args::DeltaToken> tokens_of(std::span<const StateRow> sequences, int count) {
  std::vector<args::DeltaToken> tokens(count);
  for (const StateRow& sequence : sequences) {
    for (int i = 0; i < sequence.tokens; ++i) tokens.at(sequence.first_token + i) = {i, sequence.source};
  }
  return tokens;
}

Kernel& delta_kernel(Device& device, const char* name) {
  return device.kernel(
      {.file = "delta_phases.cl", .name = name, .defines = {{"KEY_PARTS", kKeyParts}}, .group_size = kGroup});
}

class GatedDeltaStep {
 public:
  GatedDeltaStep(Planner& planner, const NodePtr& node, const op::GatedDelta& delta)
      : out_{node},
        layer_(delta.layer),
        channels_(delta.taps.rows()),
        planned_{{.key_heads = delta.key_heads,
                  .value_heads = static_cast<int>(delta.value_heads()),
                  .key_size = delta.key_size,
                  .value_size = static_cast<int>(delta.value_size()),
                  .taps = static_cast<int>(delta.taps.columns()),
                  .out_type = code_of(out_.dtype()),
                  .tiled = planner.is_tiled(out_),
                  .epsilon = delta.norm.epsilon}},
        mix_(delta_kernel(planner.device(), "mix_delta")),
        recur_(delta_kernel(planner.device(), "recur_delta")),
        finish_(delta_kernel(planner.device(), "finish_delta")) {
    planned_.at[args::kDeltaTaps] = planner.floats(taps_by_channel(delta.taps));
    planned_.at[args::kDeltaDecays] = planner.floats(rates_and_biases(delta));
    planned_.at[args::kDeltaGain] = planner.floats(delta.norm.gain.read_floats());
    const std::int64_t tokens = out_.type().rows(planner.bounds());
    planner.reserve_upload(tokens * sizeof(args::DeltaToken));
    planner.reserve_upload(node->inputs[kStates].type().bytes(planner.bounds()));
    const std::size_t mixed_bytes = tokens * (channels_ + 4 * delta.value_heads()) * sizeof(float);
    planner.reserve_scratch(mixed_bytes);
    if (DeltaChunks::suits(planner.device(), out_.dtype()))
      chunks_.emplace(planner, planned_.record, tokens, mixed_bytes);
    planner.chain().plan_recurrence(planner);
  }

  void operator()(Recorder& recorder) const {
    std::vector<StateRow> sequences = host_records<StateRow>(recorder, *out_.node, kStates);
    // Longer prompts are worth the separate launches, which spread each head over more units.
    const bool is_link = recorder.chain().is_persisting() && out_.type().rows(recorder.extents()) <= kTileRows;
    const std::span<const StateRow> chunked = std::ranges::stable_partition(sequences, [&](const StateRow& sequence) {
      return is_link || !chunks_ || !DeltaChunks::is_long_enough(sequence);
    });
    DeltaPhase delta = bind(recorder, sequences);
    delta.record.stepwise = static_cast<int>(sequences.size() - chunked.size());
    if (!is_link) return launch(recorder, delta, chunked);
    for (const int phase : {args::kDeltaMix, args::kDeltaRecur}) {
      delta.record.phase = phase;
      recorder.chain().add(delta);
    }
  }

 private:
  void launch(Recorder& recorder, const DeltaPhase& delta, std::span<const StateRow> chunked) const {
    const args::Delta& d = delta.record;
    const auto launch_on_heads = [&](Kernel& kernel, std::int64_t heads) {
      recorder.launch(kernel, {ceil_div(d.tokens * heads, group_size(kernel) / kHeadQuads)}, d, delta.at);
    };
    launch_on_heads(mix_, 2 * d.key_heads + d.value_heads);
    const std::int64_t group = group_size(recur_);
    const std::int64_t head_items = ceil_div(d.value_size, group / kKeyParts);
    const std::int64_t tail_items = d.sequences * ceil_div(channels_, 4 * group);
    recorder.launch(recur_, {head_items * d.value_heads * d.stepwise + tail_items}, d, delta.at);
    if (chunks_ && !chunked.empty()) chunks_->record(recorder, delta, chunked);
    if (head_items > 1 || !chunked.empty()) launch_on_heads(finish_, d.value_heads);
  }

  DeltaPhase bind(Recorder& recorder, std::span<const StateRow> sequences) const {
    const Node& node = *out_.node;
    const CacheLayer& placement = recorder.cache().placement(layer_);
    DeltaPhase delta = planned_;
    if (placement.page.state_floats != std::int64_t{delta.record.key_size} * delta.record.value_size) {
      throw GraphError("GatedDelta: the cache's pages do not hold a head's state");
    }
    delta.record.tokens = static_cast<int>(out_.type().rows(recorder.extents()));
    delta.record.sequences = static_cast<int>(sequences.size());
    delta.record.first_page = placement.first_state_page;
    const std::vector<args::DeltaToken> tokens = tokens_of(sequences, delta.record.tokens);
    delta.at[args::kDeltaQkv] = recorder.region(node.inputs[kQkv]);
    delta.at[args::kDeltaZ] = recorder.region(node.inputs[kZ]);
    delta.at[args::kDeltaB] = recorder.region(node.inputs[kB]);
    delta.at[args::kDeltaA] = recorder.region(node.inputs[kA]);
    delta.at[args::kDeltaSequences] = recorder.upload(std::as_bytes(sequences));
    delta.at[args::kDeltaTokens] = recorder.upload(std::as_bytes(std::span(tokens)));
    delta.at[args::kDeltaPages] = recorder.region(node.inputs[kPages]);
    delta.at[args::kDeltaLayer] = recorder.cache().layer(layer_);
    delta.at[args::kDeltaMixed] = recorder.scratch();
    delta.at[args::kDeltaOut] = recorder.region(out_);
    return delta;
  }

  Value out_;
  int layer_;
  std::int64_t channels_;
  DeltaPhase planned_;
  Kernel& mix_;
  Kernel& recur_;
  Kernel& finish_;
  std::optional<DeltaChunks> chunks_;
};

}  // namespace

Step plan_gated_delta(Planner& planner, const NodePtr& node) {
  return GatedDeltaStep(planner, node, *node->as<op::GatedDelta>());
}

}  // namespace windlass::gpu
