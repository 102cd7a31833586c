// windlass bench serve
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "server/bench/load_report.h"
#include "server/bench/workload.h"
#include "server/flags/command_line.h"

namespace windlass {
namespace {

constexpr int kMostConnections = 4096;
constexpr int kMostRequests = 1'000'000;

struct ServeFlags {
  std::vector<std::string> urls{"http://127.0.0.1:8000"};
  std::vector<std::string> labels;
  Target target;
  std::string model;
  WorkloadOptions workload;
  std::vector<int> concurrencies;
  std::vector<double> rates;
  int max_concurrency = 512;
  std::optional<int> requests;
  int warmups = 1;
  std::uint64_t seed = 0;
  LatencyGoals goals;
  std::string format = "text";
  std::string json_path;
  std::string svg_path;
};

std::vector<Load> loads_of(const ServeFlags& flags) {
  std::vector<Load> loads;
  loads.reserve(flags.concurrencies.size() + flags.rates.size());
  for (const int concurrency : flags.concurrencies) loads.push_back({.concurrency = concurrency});
  for (const double rate : flags.rates) loads.push_back({.concurrency = flags.max_concurrency, .rate = rate});
  if (loads.empty()) loads.push_back({.concurrency = 8});
  return loads;
}

// Four rounds of a concurrency, or half a minute of arrivals.
int default_requests(const Load& load) {
  return std::max(8, load.rate > 0 ? static_cast<int>(std::ceil(30 * load.rate)) : 4 * load.concurrency);
}

void write_file(const std::string& path, const std::string& text, std::ios::openmode mode = std::ios::trunc) {
  if (path.empty()) return;
  std::ofstream file(path, std::ios::binary | mode);
  if (!(file << text << std::flush)) throw std::runtime_error("cannot write " + path);
}

// Every server gets the same requests, and each load its own, so that none is answered from an earlier one's cache.
void sweep(const ServeFlags& flags, const Workload& workload, const Target& target, const std::string& model,
           const std::string& label, std::vector<LoadSummary>& summaries) {
  std::uint64_t seed = flags.seed << 16;
  if (flags.warmups > 0) {
    run_load(target, workload.path(), workload.bodies(model, flags.warmups, seed), {}, seed, label + ", warming up");
  }
  for (const Load& load : loads_of(flags)) {
    const auto bodies = workload.bodies(model, flags.requests.value_or(default_requests(load)), ++seed);
    const LoadRun run = run_load(target, workload.path(), bodies, load, ~seed, label + ", " + load.name());
    summaries.push_back(summarise(label, load, run, flags.goals));
  }
}

int run(const ServeFlags& flags) {
  if (!flags.labels.empty() && flags.labels.size() != flags.urls.size()) {
    throw std::invalid_argument("--label needs one name for each --url");
  }
  // Whatever is wrong with a file or a server shows before the first load is spent.
  const Workload workload(flags.workload);
  for (const std::string& path : {flags.json_path, flags.svg_path}) write_file(path, "", std::ios::app);
  std::vector<Target> targets(flags.urls.size(), flags.target);
  std::vector<std::string> models(targets.size(), flags.model);
  for (std::size_t index = 0; index < targets.size(); ++index) {
    targets[index].root = api_root(flags.urls[index]);
    if (flags.model.empty()) models[index] = first_model(targets[index]);
  }

  std::vector<LoadSummary> summaries;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    sweep(flags, workload, targets[index], models[index], (flags.labels.empty() ? flags.urls : flags.labels)[index],
          summaries);
  }
  std::cout << (flags.format == "json" ? load_report_json(summaries) : load_report_text(summaries));
  write_file(flags.json_path, load_report_json(summaries));
  write_file(flags.svg_path, load_report_svg(summaries));
  return std::ranges::all_of(summaries, &LoadSummary::succeeded) ? 0 : 1;
}

void add_workload_flags(Command& command, WorkloadOptions& workload) {
  constexpr int kMostTokens = 1 << 20;
  const auto set_endpoint = [&workload](const std::string& name) { workload.chat = name == "chat"; };
  command.option("--workload", workload.kind, "What to send").one_of({"random", "shared-prefix", "image", "sharegpt"});
  command.option<std::string>("--endpoint", set_endpoint, "Which API to call (chat)").one_of({"chat", "completions"});
  command.flag("--token-ids", workload.token_ids, "Send prompts as token ids, to the completions endpoint");
  command.option("--vocabulary", workload.vocabulary, "Token ids are below this").at_least(1);
  command.option("--input-len", workload.input_length, "Words or ids in a prompt").within(1, kMostTokens);
  command.option("--output-len", workload.output_length, "Tokens in a reply").within(1, kMostTokens);
  command.option("--prefix-len", workload.prefix_length, "Words or ids in a shared prefix").within(1, kMostTokens);
  command.option("--prefixes", workload.prefixes, "Different shared prefixes").within(1, 65536);
  command.option("--image-size", workload.image_size, "WIDTHxHEIGHT of each request's own JPEG");
  command.option("--dataset", workload.dataset, "A ShareGPT file, as JSON or JSON Lines");
  command.option("--extra-body", workload.extra_body, "A JSON object merged into each request; null removes a field");
}

void add_load_flags(Command& command, ServeFlags& flags) {
  command.option("--concurrency", flags.concurrencies, "Requests at once (8); a list sweeps")
      .within(1, kMostConnections);
  command.option("--rate", flags.rates, "Poisson arrivals a second; a list sweeps").within(0.001, 10000);
  command.option("--max-concurrency", flags.max_concurrency, "With --rate, the most open requests")
      .within(1, kMostConnections);
  command.option("--requests", flags.requests, "Requests in each load (4 rounds, or 30 s)").within(1, kMostRequests);
  command.option("--warmups", flags.warmups, "Untimed requests to each server").within(0, kMostRequests);
  command.option("--seed", flags.seed, "Of the prompts and arrivals");
  command.option("--timeout", flags.target.timeout_seconds, "Seconds before a request fails").within(0.001, 1e6);
}

}  // namespace

void add_bench_serve_command(Command& bench) {
  const auto flags = std::make_shared<ServeFlags>();
  Command command = bench.subcommand("serve", "Load-test an OpenAI-style server");
  command.option("--url", flags->urls, "The server (http://127.0.0.1:8000); a list compares several");
  command.option("--label", flags->labels, "A name for each server in the report");
  command.option("--model", flags->model, "The model to ask for (the first that the server lists)");
  command.option("--api-key", flags->target.api_key, "Sent as a bearer token");
  add_workload_flags(command, flags->workload);
  add_load_flags(command, *flags);
  command.option("--goodput-ttft", flags->goals.first_token_ms, "Most ms to a good request's first token").at_least(0);
  command.option("--goodput-tpot", flags->goals.per_token_ms, "Most ms for each later token, on average").at_least(0);
  command.option("--goodput-total", flags->goals.total_ms, "Most ms for the whole of it").at_least(0);
  command.option("--format", flags->format, "How to print the report").one_of({"text", "json"});
  command.option("--json", flags->json_path, "Also write the report to this file");
  command.option("--svg", flags->svg_path, "Draw latency against throughput in this file");
  command.on_run([flags] { return run(*flags); });
}

}  // namespace windlass
