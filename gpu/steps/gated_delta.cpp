// op::GatedDelta, by the phases of kernels/delta_phases.cl.
#include <algorithm>
#include <cmath>

#include "gpu/steps/chain.h"
#include "gpu/steps/delta_chunks.h"
#include "gpu/steps/host_records.h"

namespace windlass::gpu {
namespace {

static_assert(args::kNoState == StateRow::kZeros && sizeof(args::DeltaSequence) == sizeof(StateRow));

// With these a head is four work-groups, so that one prompt fills a large GPU.
constexpr int kGroup = 128;
constexpr int kKeyParts = 4;
constexpr int kBriefGroup = 2 * args::kWidestDeltaHead;
constexpr int kHeadQuads = args::kWidestDeltaHead / 4;

// Taps that it lacks are zeros, before the others.
std::vector<float> taps_by_channel(const Weight& taps) {
  const std::vector<float> values = taps.read_floats();
  std::vector<float> transposed(args::kMostTaps * taps.rows());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    transposed[(args::kMostTaps - taps.columns() + i % taps.columns()) * taps.rows() + i / taps.columns()] = values[i];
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

std::vector<args::DeltaRun> runs_of(std::span<const StateRow> sequences, int stepwise) {
  std::vector<args::DeltaRun> runs;
  for (int i = 0; i < std::ssize(sequences); ++i) {
    const StateRow& sequence = sequences[i];
    for (int earlier = 0; earlier < sequence.tokens; earlier += args::kTokensInRun) {
      const int tokens = std::min<int>(args::kTokensInRun, sequence.tokens - earlier);
      runs.push_back({sequence.first_token + earlier, tokens, earlier, sequence.tokens - earlier - tokens,
                      sequence.source, sequence.destination, i >= stepwise});
    }
  }
  return runs;
}

Kernel& delta_kernel(Device& device, DType out, const char* name, bool is_brief = false) {
  return device.kernel({.file = "delta_phases.cl",
                        .name = name,
                        .defines = {{"KEY_PARTS", kKeyParts}, {"IS_BRIEF", is_brief}},
                        .group_size = is_brief ? kBriefGroup : kGroup,
                        .tier = out == DType::f32 ? Tier::portable : std::min(device.tier(), Tier::mma)});
}

class GatedDeltaStep {
 public:
  GatedDeltaStep(Planner& planner, const NodePtr& node, const op::GatedDelta& delta)
      : out_{node},
        layer_(delta.layer),
        planned_{{.key_heads = delta.key_heads,
                  .value_heads = static_cast<int>(delta.value_heads()),
                  .key_size = delta.key_size,
                  .value_size = static_cast<int>(delta.value_size()),
                  .taps = static_cast<int>(delta.taps.columns()),
                  .out_type = code_of(out_.dtype()),
                  .tiled = planner.is_tiled(out_),
                  .epsilon = delta.norm.epsilon}},
        mix_(delta_kernel(planner.device(), out_.dtype(), "mix_delta")),
        recur_(delta_kernel(planner.device(), out_.dtype(), "recur_delta")),
        finish_(delta_kernel(planner.device(), out_.dtype(), "finish_delta")),
        brief_(delta_kernel(planner.device(), out_.dtype(), "recur_briefly", true)) {
    planned_.at[args::kDeltaTaps] = planner.floats(taps_by_channel(delta.taps));
    planned_.at[args::kDeltaDecays] = planner.floats(rates_and_biases(delta));
    planned_.at[args::kDeltaGain] = planner.floats(delta.norm.gain.read_floats());
    const std::int64_t tokens = out_.type().rows(planner.bounds());
    planner.reserve_upload(tokens * sizeof(args::DeltaRun));
    planner.reserve_upload(node->inputs[op::GatedDelta::kStates].type().bytes(planner.bounds()));
    const std::size_t mixed_bytes = tokens * (delta.taps.rows() + 4 * delta.value_heads()) * sizeof(float);
    planner.reserve_scratch(mixed_bytes);
    if (DeltaChunks::suits(planner.device(), out_.dtype()))
      chunks_.emplace(planner, planned_.record, tokens, mixed_bytes);
    planner.chain().plan_recurrence(planner);
  }

  void operator()(Recorder& recorder) const {
    std::vector<StateRow> sequences = host_records<StateRow>(recorder, *out_.node, op::GatedDelta::kStates);
    const std::span<const StateRow> chunked = std::ranges::stable_partition(
        sequences, [&](const StateRow& sequence) { return !chunks_ || !DeltaChunks::is_long_enough(sequence); });
    DeltaPhase delta = bind(recorder, sequences, static_cast<int>(sequences.size() - chunked.size()));
    if (!recorder.chain().is_persisting() || !is_brief(delta)) return launch(recorder, delta, chunked);
    for (const int phase : {args::kDeltaMix, args::kDeltaRecur}) {
      delta.record.phase = phase;
      recorder.chain().add(delta);
    }
  }

 private:
  static bool is_brief(const DeltaPhase& delta) { return delta.record.longest <= args::kLongestBrief; }

  void launch(Recorder& recorder, const DeltaPhase& delta, std::span<const StateRow> chunked) const {
    const args::Delta& d = delta.record;
    const auto heads_of = [](Kernel& kernel) { return group_size(kernel) / kHeadQuads; };
    const std::int64_t heads = d.value_heads;
    recorder.launch(mix_, {d.runs * ceil_div(2 * d.key_heads + heads, heads_of(mix_))}, d, delta.at);
    if (is_brief(delta) && group_size(brief_) == kBriefGroup) {
      recorder.launch(brief_, {d.sequences * heads}, d, delta.at);
      return;
    }
    const std::int64_t head_items = ceil_div(d.value_size, group_size(recur_) / kKeyParts);
    recorder.launch(recur_, {head_items * heads * d.stepwise}, d, delta.at);
    if (chunks_ && !chunked.empty()) chunks_->record(recorder, delta, chunked);
    recorder.launch(finish_, {ceil_div(d.tokens * heads, heads_of(finish_))}, d, delta.at);
  }

  DeltaPhase bind(Recorder& recorder, std::span<const StateRow> sequences, int stepwise) const {
    const Node& node = *out_.node;
    const CacheLayer& placement = recorder.cache().placement(layer_);
    DeltaPhase delta = planned_;
    if (placement.page.state_floats != std::int64_t{delta.record.key_size} * delta.record.value_size) {
      throw GraphError("GatedDelta: the cache's pages do not hold a head's state");
    }
    delta.record.tokens = static_cast<int>(out_.type().rows(recorder.extents()));
    delta.record.sequences = static_cast<int>(sequences.size());
    delta.record.first_page = placement.first_state_page;
    const std::vector<args::DeltaRun> runs = runs_of(sequences, stepwise);
    delta.record.runs = static_cast<int>(runs.size());
    delta.record.longest = std::ranges::max(sequences, {}, &StateRow::tokens).tokens;
    delta.record.stepwise = stepwise;
    delta.at[args::kDeltaQkv] = recorder.region(node.inputs[op::GatedDelta::kQkv]);
    delta.at[args::kDeltaZ] = recorder.region(node.inputs[op::GatedDelta::kZ]);
    delta.at[args::kDeltaB] = recorder.region(node.inputs[op::GatedDelta::kB]);
    delta.at[args::kDeltaA] = recorder.region(node.inputs[op::GatedDelta::kA]);
    delta.at[args::kDeltaSequences] = recorder.upload(std::as_bytes(sequences));
    delta.at[args::kDeltaRuns] = recorder.upload(std::as_bytes(std::span(runs)));
    delta.at[args::kDeltaPages] = recorder.region(node.inputs[op::GatedDelta::kPages]);
    delta.at[args::kDeltaLayer] = recorder.cache().layer(layer_);
    delta.at[args::kDeltaMixed] = recorder.scratch();
    delta.at[args::kDeltaOut] = recorder.region(out_);
    return delta;
  }

  Value out_;
  int layer_;
  DeltaPhase planned_;
  Kernel& mix_;
  Kernel& recur_;
  Kernel& finish_;
  Kernel& brief_;
  std::optional<DeltaChunks> chunks_;
};

}  // namespace

Step plan_gated_delta(Planner& planner, const NodePtr& node) {
  return GatedDeltaStep(planner, node, *node->as<op::GatedDelta>());
}

}  // namespace windlass::gpu
