#include "server/bench/load_report.h"

#include <numeric>

#include "server/bench/statistics.h"
#include "server/bench/table.h"
#include "server/support/json.h"

namespace windlass {
namespace {

Latency latency_of(const std::vector<double>& seconds) {
  if (seconds.empty()) return {};
  const double mean = std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(seconds.size());
  const auto at = [&](double percent) { return 1e3 * percentile(seconds, percent); };
  return {1e3 * mean, at(50), at(90), at(99), at(100)};
}

bool meets(const Outcome& outcome, const LatencyGoals& goals) {
  const auto within = [](double seconds, std::optional<double> ms) { return !ms || 1e3 * seconds <= *ms; };
  return within(outcome.token_times.front(), goals.first_token_ms) &&
         within(outcome.time_per_token().value_or(0), goals.per_token_ms) && within(outcome.end_time, goals.total_ms);
}

std::vector<TableRow> throughput_rows(const std::vector<LoadSummary>& summaries) {
  std::vector<TableRow> rows{
      {"Throughput", "succeeded", "failed", "requests/s", "goodput/s", "input tokens/s", "output tokens/s", "cached"}};
  for (const LoadSummary& run : summaries) {
    const double cached = static_cast<double>(run.cached_tokens) / std::max<double>(1, run.input_tokens);
    rows.push_back({run.server + ", " + run.load.name(), std::to_string(run.succeeded), std::to_string(run.failed()),
                    figure(run.per_second(run.succeeded)), figure(run.per_second(run.good)),
                    figure(run.per_second(run.input_tokens)), figure(run.per_second(run.output_tokens)),
                    fixed(100 * cached, 0) + "%"});
  }
  return rows;
}

std::vector<TableRow> latency_rows(const std::vector<LoadSummary>& summaries) {
  std::vector<TableRow> rows{{"Latency in ms", "mean", "p50", "p90", "p99", "max"}};
  const auto add = [&](const char* name, const Latency& latency) {
    if (latency.max == 0) return;
    rows.push_back({name, figure(latency.mean), figure(latency.p50), figure(latency.p90), figure(latency.p99),
                    figure(latency.max)});
  };
  for (const LoadSummary& run : summaries) {
    if (run.succeeded > 0) rows.push_back({run.server + ", " + run.load.name()});
    add("  first token", run.first_token);
    add("  per output token", run.per_token);
    add("  inter-token", run.inter_token);
    add("  whole request", run.total);
  }
  return rows;
}

Json latency_json(const Latency& latency) {
  if (latency.max == 0) return nullptr;
  return {
      {"mean", latency.mean}, {"p50", latency.p50}, {"p90", latency.p90}, {"p99", latency.p99}, {"max", latency.max}};
}

}  // namespace

int LoadSummary::failed() const {
  int count = 0;
  for (const auto& [reason, requests] : failures) count += requests;
  return count;
}

LoadSummary summarise(const std::string& server, const Load& load, const LoadRun& run, const LatencyGoals& goals) {
  LoadSummary summary{.server = server, .load = load, .seconds = run.seconds};
  std::vector<double> first_token;
  std::vector<double> per_token;
  std::vector<double> inter_token;
  std::vector<double> total;
  for (const Outcome& outcome : run.outcomes) {
    if (!outcome.failure.empty()) {
      ++summary.failures[outcome.failure];
      continue;
    }
    ++summary.succeeded;
    summary.good += meets(outcome, goals) ? 1 : 0;
    summary.input_tokens += outcome.input_tokens;
    summary.cached_tokens += outcome.cached_tokens;
    summary.output_tokens += outcome.output_tokens;

    const std::vector<double>& times = outcome.token_times;
    first_token.push_back(times.front());
    if (const auto seconds = outcome.time_per_token()) per_token.push_back(*seconds);
    for (std::size_t index = 1; index < times.size(); ++index) inter_token.push_back(times[index] - times[index - 1]);
    total.push_back(outcome.end_time);
  }
  summary.first_token = latency_of(first_token);
  summary.per_token = latency_of(per_token);
  summary.inter_token = latency_of(inter_token);
  summary.total = latency_of(total);
  return summary;
}

std::string load_report_text(const std::vector<LoadSummary>& summaries) {
  std::string text = format_table(throughput_rows(summaries));
  if (const auto rows = latency_rows(summaries); rows.size() > 1) text += "\n" + format_table(rows);
  for (const LoadSummary& run : summaries) {
    if (!run.failures.empty()) text += "\nFailures of " + run.server + ", " + run.load.name() + "\n";
    // Quoted, since the reason may be the server's own text.
    for (const auto& [reason, count] : run.failures) text += "  " + std::to_string(count) + " x " + dump(reason) + "\n";
  }
  return text;
}

std::string load_report_json(const std::vector<LoadSummary>& summaries) {
  Json runs = Json::array();
  for (const LoadSummary& run : summaries) {
    runs.push_back({{"server", run.server},
                    {"concurrency", run.load.rate > 0 ? Json() : Json(run.load.concurrency)},
                    {"rate", run.load.rate > 0 ? Json(run.load.rate) : Json()},
                    {"seconds", run.seconds},
                    {"succeeded", run.succeeded},
                    {"failed", run.failed()},
                    {"failures", run.failures},
                    {"input_tokens", run.input_tokens},
                    {"cached_tokens", run.cached_tokens},
                    {"output_tokens", run.output_tokens},
                    {"requests_per_second", run.per_second(run.succeeded)},
                    {"good_requests_per_second", run.per_second(run.good)},
                    {"input_tokens_per_second", run.per_second(run.input_tokens)},
                    {"output_tokens_per_second", run.per_second(run.output_tokens)},
                    {"first_token_ms", latency_json(run.first_token)},
                    {"per_token_ms", latency_json(run.per_token)},
                    {"inter_token_ms", latency_json(run.inter_token)},
                    {"total_ms", latency_json(run.total)}});
  }
  return dump({{"runs", std::move(runs)}}) + "\n";
}

}  // namespace windlass
