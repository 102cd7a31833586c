// What a load test found: as a table, as JSON, and as a chart.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/bench/load.h"

namespace windlass {

// A request counts towards goodput if it succeeds within all of these.
struct LatencyGoals {
  std::optional<double> first_token_ms;
  std::optional<double> per_token_ms;
  std::optional<double> total_ms;
};

// In milliseconds.
struct Latency {
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

// Tokens and latencies are those of the requests that succeeded.
struct LoadSummary {
  std::string server;
  Load load;
  double seconds = 0;
  int succeeded = 0;
  int good = 0;
  std::map<std::string, int> failures;  // reason -> requests
  std::int64_t input_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
  Latency first_token;
  Latency per_token;    // each request's mean, after its first token
  Latency inter_token;  // every gap between two chunks
  Latency total;

  int failed() const;
  double per_second(std::int64_t count) const { return static_cast<double>(count) / seconds; }
};

LoadSummary summarise(const std::string& server, const Load& load, const LoadRun& run, const LatencyGoals& goals);

std::string load_report_text(const std::vector<LoadSummary>& summaries);
std::string load_report_json(const std::vector<LoadSummary>& summaries);
// Latency against throughput, one line for each server.
std::string load_report_svg(const std::vector<LoadSummary>& summaries);

}  // namespace windlass
