#include "server/flags/command_line.h"
#include "server/loading/model_flags.h"

namespace windlass {

// Each is defined in its own file, under commands/ or bench/.
void add_serve_command(Command& parent);
void add_prepare_command(Command& parent);
void add_run_batch_command(Command& parent);
void add_bench_serve_command(Command& bench);
void add_bench_step_command(Command& bench);
void add_graph_command(Command& parent);
void add_devices_command(Command& parent);
void add_vllm_flags_command(Command& parent);

namespace {

Command all_commands() {
  Command root("windlass", "Windlass serves language and vision-language models.");
  add_serve_command(root);
  add_prepare_command(root);
  add_run_batch_command(root);
  Command bench = root.subcommand("bench", "Measure a server or a model");
  add_bench_serve_command(bench);
  add_bench_step_command(bench);
  add_graph_command(root);
  add_devices_command(root);
  add_vllm_flags_command(root);
  root.run_by_default("serve");
  return root;
}

}  // namespace
}  // namespace windlass

int main(int argc, char** argv) {
  if (const std::optional<int> code = windlass::run_as_kernel_helper(argc, argv)) return *code;
  return windlass::all_commands().run(argc, argv, WINDLASS_VERSION);
}
