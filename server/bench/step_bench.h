// Times decode, prefill and vision steps through the real runner, with no scheduler or server.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model_runner/model.h"
#include "model_runner/sampling_params.h"
#include "scheduler/engine.h"

namespace windlass {

struct StepOptions {
  std::vector<int> decode_batches;
  std::vector<int> contexts{1024};
  std::vector<int> drafts{0};  // that each decoded sequence checks
  std::vector<int> prefill_lengths;
  std::vector<int> prefill_batches{1};
  std::vector<std::string> image_sizes;
  int decode_steps = 32;
  int warmups = 1;
  int repeats = 3;
  bool profile = false;
  bool measure_limits = true;
  SamplingParams sampling{.temperature = 0};
};

// Amounts and times are for one step of decode, or for one whole prefill or image.
struct StepResult {
  std::string kind;  // decode, prefill or vision
  int batch = 1;
  int length = 0;  // the context, the prompt or the image's tokens
  int drafts = 0;  // of each sequence. `tokens` leaves them out
  std::string image{};
  double tokens = 0;
  double bytes = 0;  // the weights and KV that must be read
  double flops = 0;
  // The mean, over steps and layers with experts, of those that any token chose. Only their weights count as read.
  std::optional<double> experts_reached{};
  double seconds = 0;  // the median over the repeats
  double best_seconds = 0;
  // For decode on a CPU: the median of each repeat's rate over that of plain reads just before and after it.
  std::optional<double> share_of_bandwidth{};
  std::vector<KernelTime> kernels{};
  int steps = 1;  // of those in a repeat, which `kernels` sums over

  // The time the device would take if it only read those bytes, or only multiplied. Zero if `limits` are unknown.
  double limit_seconds(const DeviceLimits& limits) const;
};

struct StepReport {
  std::string model;
  DeviceInfo device;
  std::string weight_type;  // a float type or a quantization
  int experts = 0;          // in a layer that has them
  double load_seconds = 0;
  DeviceLimits limits;
  std::vector<StepResult> results;
};

// Loads the model once. Leaves the report's `model` to the caller.
StepReport run_step_bench(const Model& model, Backend& backend, const EngineOptions& engine,
                          const StepOptions& options);

std::string step_report_text(const StepReport& report);
std::string step_report_json(const StepReport& report);

}  // namespace windlass
