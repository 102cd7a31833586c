// windlass bench step
#include <iostream>

#include "server/bench/step_bench.h"
#include "server/flags/command_line.h"
#include "server/loading/model_folders.h"

namespace windlass {
namespace {

struct StepFlags {
  ModelFlags model;
  StepOptions steps;
  std::string format = "text";
};

void choose_default_cases(StepOptions& steps, const ModelInfo& model, const DeviceInfo& device) {
  if (!steps.decode_batches.empty() || !steps.prefill_lengths.empty() || !steps.image_sizes.empty()) return;
  const bool small = device.uses_host_memory;
  steps.decode_batches = small ? std::vector{1, 16} : std::vector{1, 8, 32, 128};
  steps.prefill_lengths = {small ? 512 : 2048};
  if (model.vision) steps.image_sizes = {small ? "448x448" : "896x896"};
}

int run(StepFlags flags) {
  const auto model = load_adapted_model(resolve_folders(flags.model), flags.model.loading);
  if (model->info().pooling)
    throw std::runtime_error("`bench step` times models that generate text, and this one pools");
  const auto backend = make_backend(flags.model.device);
  choose_default_cases(flags.steps, model->info(), backend->device());
  StepReport report = run_step_bench(*model, *backend, flags.model.engine, flags.steps);
  report.model = flags.model.model;
  std::cout << (flags.format == "json" ? step_report_json(report) : step_report_text(report));
  return 0;
}

}  // namespace

void add_bench_step_command(Command& bench) {
  constexpr int kMostSequences = 4096;
  constexpr int kMostTokens = 1 << 20;
  const auto flags = std::make_shared<StepFlags>();
  StepOptions& steps = flags->steps;
  Command command = bench.subcommand("step", "Time decode, prefill and vision steps, with no server");
  add_model_flags(command, flags->model);
  command.option("--decode", steps.decode_batches, "Batch sizes to decode, such as 1,8,32").within(1, kMostSequences);
  command.option("--context", steps.contexts, "Cached tokens of each decoded sequence (1024)").within(0, kMostTokens);
  command.option("--drafts", steps.drafts, "Guesses that each decoded sequence checks, such as 0,4 (0)")
      .within(0, kMostDrafts);
  command.option("--prefill", steps.prefill_lengths, "Prompt lengths to prefill").within(1, kMostTokens);
  command.option("--prefill-batch", steps.prefill_batches, "Prompts prefilled together (1)").within(1, kMostSequences);
  command.option("--image", steps.image_sizes, "Image sizes to encode, such as 896x896");
  command.option("--steps", steps.decode_steps, "Decode steps in a repeat").within(1, 4096);
  command.option("--warmups", steps.warmups, "Untimed runs of each case").at_least(0);
  command.option("--repeats", steps.repeats, "Timed runs of each case, of which the median counts").at_least(1);
  command.option("--temperature", steps.sampling.temperature, "0 is greedy").within(0, 100);
  command.option("--top-p", steps.sampling.top_p, "Nucleus sampling").within(0, 1);
  command.option("--top-k", steps.sampling.top_k, "0 keeps all tokens").at_least(0);
  command.flag("--profile", steps.profile, "Split each case by kernel, in one more run");
  command.flag("--no-limits", steps.measure_limits, "Skip measuring the device's bandwidth and arithmetic", false);
  command.option("--format", flags->format, "How to print the report").one_of({"text", "json"});
  command.on_run([flags] { return run(*flags); });
}

}  // namespace windlass
