// windlass run-batch -i IN.jsonl -o OUT.jsonl --model MODEL
#include <array>
#include <csignal>
#include <cstdio>

#include "server/batch/job.h"
#include "server/commands/serve_flags.h"
#include "server/support/log.h"
#include "server/support/progress_bar.h"

namespace windlass {
namespace {

struct BatchFlags {
  std::string input;
  std::string output;
  ServeFlags serve;                   // all of them, so that one config file or command line suits both commands
  std::string log_level = "warning";  // a line for each request would bury the progress bar
};

// 0 for a pipe, which can be read only once.
std::int64_t count_requests(const BatchFlags& flags) {
  if (!std::filesystem::is_regular_file(flags.input)) return 0;
  RequestFile requests(flags.input, flags.serve.limits.max_body_bytes);
  while (requests.peek() != nullptr) requests.take();
  return requests.taken();
}

void report(std::int64_t answered, std::int64_t failed, std::chrono::duration<double> took) {
  std::array<char, 160> line{};
  std::snprintf(line.data(), line.size(), "Answered %s requests in %.2f s, %s of them with an error\n",
                std::to_string(answered).c_str(), took.count(), std::to_string(failed).c_str());
  log_progress(line.data());
}

int run_batch(BatchFlags flags) {
  std::signal(SIGPIPE, SIG_IGN);  // ffmpeg may close its input early
  set_log_level(flags.log_level);
  RequestFile requests(flags.input, flags.serve.limits.max_body_bytes);
  AnswerFile answers(flags.output, flags.serve.service.model.model);
  answers.resume(requests);
  const std::int64_t earlier = requests.taken();
  if (earlier > 0) log_progress(flags.output + " already answers " + std::to_string(earlier) + " requests\n");
  if (requests.peek() == nullptr) {
    report(0, 0, {});
    return 0;
  }

  flags.serve.service.response_store_bytes = 0;  // no line can know another's ids
  auto service = std::make_unique<Service>(flags.serve.service);
  const auto started = std::chrono::steady_clock::now();
  const std::int64_t total = count_requests(flags);
  ProgressBar bar("Batch", total, std::to_string(total) + " requests");
  bar.show(earlier);
  auto last_written = started;
  const std::int64_t failed = run_job(std::move(service), requests, answers, [&](std::int64_t written) {
    bar.show(written);
    last_written = std::chrono::steady_clock::now();
  });
  report(requests.taken() - earlier, failed, last_written - started);
  return 0;
}

}  // namespace

void add_run_batch_command(Command& parent) {
  const auto flags = std::make_shared<BatchFlags>();
  Command command = parent.subcommand("run-batch", "Answer a file of requests, in OpenAI's batch format");
  command.option("--input-file", flags->input, "A request on each line; also -i").required().aliases = {"-i"};
  command.option("--output-file", flags->output, "Gets an answer on each line; a job goes on from its end; also -o")
      .required()
      .aliases = {"-o"};
  add_serve_flags(command, flags->serve);
  for (const char* name :
       {"--host", "--port", "--api-key", "--allowed-origins", "--max-total-body-bytes", "--max-unread-bytes",
        "--header-timeout", "--keep-alive-timeout", "--drain-timeout", "--response-store-bytes"}) {
    command.named(name).is_hidden = true;
  }
  command.named("--log-level").assign = [flags](const auto& levels) { flags->log_level = levels.back(); };
  command.on_run([flags] { return run_batch(*flags); });
}

}  // namespace windlass
