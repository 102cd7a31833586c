// op::Sample and op::SetHistory. Every tier runs the same kernels.
#include "graph/sampling.h"

#include <algorithm>

#include "gpu/kernels/arguments.h"
#include "gpu/steps/host_records.h"

namespace windlass::gpu {
namespace {

constexpr int kMaxSlices = 32;
constexpr int kScanGroup = 256;

Kernel& sampling_kernel(Device& device, std::string file, std::string name, int group_size) {
  return device.kernel({.file = std::move(file),
                        .name = std::move(name),
                        .defines = {{"MAX_SLICES", kMaxSlices}},
                        .group_size = group_size});
}

// Enough work-groups to fill the device, each with at least 8 logits a work-item.
int slices_for(const DeviceTraits& traits, std::int64_t rows, std::int64_t vocabulary) {
  const std::int64_t wanted = std::min(ceil_div(traits.units * 16L, rows), ceil_div(vocabulary, 8L * kScanGroup));
  return static_cast<int>(std::min<std::int64_t>(wanted, kMaxSlices));
}

}  // namespace

Step plan_sample(Planner& planner, const NodePtr& node) {
  using enum op::Sample::Operand;
  Device& device = planner.device();
  // One work-group reads a whole row, so it should keep as many loads in flight as a compute unit can.
  const int row_group = device.traits().is_gpu ? 1024 : 64;
  Kernel* scan = &sampling_kernel(device, "sampling_scan.cl", "scan_logits", kScanGroup);
  Kernel* draw = &sampling_kernel(device, "sampling_draw.cl", "draw_tokens", row_group);
  Kernel* report = &sampling_kernel(device, "sampling_logprobs.cl", "report_logprobs", row_group);

  const TensorType& type = node->inputs[kLogits].type();
  const auto vocabulary = static_cast<int>(type.width());
  const auto usable = static_cast<int>(node->as<op::Sample>()->usable_tokens);
  const auto most_rows = static_cast<std::size_t>(type.rows(planner.bounds()));
  const std::size_t adjusted_bytes = most_rows * round_up(vocabulary, 8) * sizeof(float);
  planner.reserve_scratch(adjusted_bytes + most_rows * kMaxSlices * sizeof(args::Summary));

  return [=](Recorder& recorder) {
    const auto operand = [&](op::Sample::Operand which) { return recorder.region(node->inputs[which]); };
    const auto records = host_records<SampleRow>(recorder, *node, kRows);
    const std::int64_t rows = std::ssize(records);
    const int slices = slices_for(recorder.device().traits(), recorder.device().policy().evens_out_logits() ? rows : 1, vocabulary);
    const Region adjusted = recorder.scratch();
    const Region summaries = adjusted + adjusted_bytes;
    const Region results = recorder.region({node});
    recorder.launch(*scan, {rows * slices}, operand(kLogits), operand(kRows), operand(kBiases), operand(kMasks),
                    operand(kHistory), adjusted, summaries, vocabulary, usable, slices);
    recorder.launch(*draw, {rows}, operand(kLogits), operand(kRows), adjusted, summaries, operand(kHistory),
                    operand(kLastTokens), results, vocabulary, usable, slices);
    if (std::ranges::any_of(records, [](const SampleRow& row) { return row.top_logprobs >= 0; })) {
      recorder.launch(*report, {rows}, operand(kLogits), operand(kRows), summaries, results, vocabulary, slices);
    }
  };
}

Step plan_set_history(Planner& planner, const NodePtr& node) {
  Kernel* kernel = &sampling_kernel(planner.device(), "sampling_scan.cl", "set_history", kScanGroup);
  return [node, kernel](Recorder& recorder) {
    const Value& history = node->inputs[0];
    const Value& entries = node->inputs[2];
    const auto vocabulary = static_cast<int>(history.type().width());
    recorder.launch(*kernel, {slices_for(recorder.device().traits(), 1, vocabulary)}, recorder.region(history),
                    recorder.region(node->inputs[1]), recorder.region(entries),
                    static_cast<int>(entries.type().rows(recorder.extents())), vocabulary);
  };
}

}  // namespace windlass::gpu
