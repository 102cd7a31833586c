// /metrics, in Prometheus' text format and under vLLM's names. Thread-safe, and never waits on the engine.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <string>
#include <vector>

#include "scheduler/engine.h"

namespace windlass {

inline double seconds(std::chrono::duration<double> duration) { return duration.count(); }

class Histogram {
 public:
  explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

  void observe(double value);
  std::string samples(const std::string& name, const std::string& labels) const;

 private:
  std::vector<double> bounds_;
  std::vector<std::atomic<std::int64_t>> counts_;
  std::atomic<double> sum_ = 0;
};

const char* name_of(FinishReason reason);

struct Service;

struct Metrics {
  Metrics();
  std::string text(const Service& service) const;

  Histogram first_token_seconds;
  Histogram inter_token_seconds;
  Histogram seconds_per_token;
  Histogram request_seconds;
  Histogram queue_seconds;
  Histogram prefill_seconds;
  Histogram decode_seconds;
  Histogram prompt_tokens;
  Histogram generated_tokens;
  Histogram longest_choice_tokens;
  std::atomic<std::int64_t> preparing = 0;
  std::array<std::atomic<std::int64_t>, 4> finished{};  // by FinishReason
};

}  // namespace windlass
