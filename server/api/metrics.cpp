#include "server/api/metrics.h"

#include <algorithm>
#include <charconv>

#include "server/api/service.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// 1, 2, 5, 10, 20 and so on, divided by `scale`.
std::vector<double> decades(int count, double scale) {
  std::vector<double> bounds;
  for (std::int64_t power = 1; count > 0; --count, power *= 10) {
    for (const int step : {1, 2, 5}) bounds.push_back(static_cast<double>(step * power) / scale);
  }
  return bounds;
}

std::string number(double value) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ptr};
}

std::string label(const std::string& name, const std::string& value) {
  return name + "=\"" + replace_all(replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n") + '"';
}

std::string sample(const std::string& name, const std::string& labels, double value) {
  return name + '{' + labels + "} " + number(value) + '\n';
}

std::string heading(const std::string& name, const char* type, const char* help) {
  return "# HELP " + name + ' ' + help + "\n# TYPE " + name + ' ' + type + '\n';
}

double share(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// Routers disagree on some names, so the older gpu_ ones are given too.
std::string counts(const std::string& labels, const Service& service) {
  const EngineCounters now = service.engine->counters();
  const EngineLimits& limits = service.engine->limits();
  std::string text;
  const auto add = [&](const std::string& name, auto value, const char* help) {
    text += heading(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += sample(name, labels, static_cast<double>(value));
  };
  add("vllm:num_requests_running", now.running, "Sequences that hold KV pages.");
  add("vllm:num_requests_waiting", now.waiting, "Sequences waiting to run.");
  for (const char* name : {"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"}) {
    add(name, share(now.blocks_in_use, limits.blocks), "Share of KV pages that requests hold, from 0 to 1.");
  }
  for (const std::string prefix : {"vllm:", "vllm:gpu_"}) {
    add(prefix + "prefix_cache_queries_total", now.prefix_queried_tokens, "Tokens looked up in the prefix cache.");
    add(prefix + "prefix_cache_hits_total", now.prefix_hit_tokens, "Tokens found in the prefix cache.");
  }
  add("vllm:gpu_prefix_cache_hit_rate", share(now.prefix_hit_tokens, now.prefix_queried_tokens), "Hits over queries.");
  add("vllm:num_preemptions_total", now.preemptions, "Sequences preempted.");
  add("vllm:prompt_tokens_total", now.prompt_tokens, "Prompt tokens.");
  add("vllm:generation_tokens_total", now.generated_tokens, "Tokens generated.");
  add("vllm:spec_decode_num_drafts_total", now.drafts, "Drafts checked: one for each sequence and step that had any.");
  add("vllm:spec_decode_num_draft_tokens_total", now.draft_tokens, "Tokens in those drafts.");
  add("vllm:spec_decode_num_accepted_tokens_total", now.accepted_tokens, "Those of them that were right.");
  const std::string by_place = "vllm:spec_decode_num_accepted_tokens_per_pos_total";
  text += heading(by_place, "counter", "The same, by place in the draft.");
  for (int place = 0; place < kMostDrafts && (place == 0 || now.accepted_at[place] > 0); ++place) {
    text += sample(by_place, labels + ',' + label("position", std::to_string(place)),
                   static_cast<double>(now.accepted_at[place]));
  }
  add("windlass:steps_total", now.steps, "Steps run.");
  add("windlass:media_encoded_total", now.media_encoded, "Images and videos that went through the vision tower.");
  add("windlass:requests_preparing", service.metrics.preparing.load(), "Requests that the engine does not have yet.");
  add("windlass:prepared_media_bytes", service.media_memory->held(), "Images and videos held for the engine.");
  add("windlass:grammars_compiled_total", service.grammars->compiled(), "Grammars and schemas compiled.");
  add("windlass:log_lines_dropped_total", dropped_log_lines(), "Log lines dropped because stderr was not being read.");
  const std::string pool = label("block_size", std::to_string(limits.page_size)) + ',' +
                           label("num_gpu_blocks", std::to_string(limits.blocks));
  return text + heading("vllm:cache_config_info", "gauge", "The KV pool.") + sample("vllm:cache_config_info", pool, 1);
}

}  // namespace

void Histogram::observe(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

std::string Histogram::samples(const std::string& name, const std::string& labels) const {
  std::string text;
  double total = 0;
  for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
    total += static_cast<double>(counts_[bucket]);
    const std::string bound = bucket < bounds_.size() ? number(bounds_[bucket]) : "+Inf";
    text += sample(name + "_bucket", labels + ',' + label("le", bound), total);
  }
  return text + sample(name + "_count", labels, total) + sample(name + "_sum", labels, sum_);
}

const char* name_of(FinishReason reason) {
  constexpr std::array kNames = {"stop", "length", "abort", "error"};
  return kNames.at(static_cast<std::size_t>(reason));
}

Metrics::Metrics()
    : first_token_seconds(decades(6, 1000)),
      inter_token_seconds(decades(5, 1000)),
      seconds_per_token(decades(5, 1000)),
      request_seconds(decades(6, 100)),
      queue_seconds(decades(6, 1000)),
      prefill_seconds(decades(6, 1000)),
      decode_seconds(decades(6, 100)),
      prompt_tokens(decades(6, 1)),
      generated_tokens(decades(5, 1)),
      longest_choice_tokens(decades(5, 1)) {}

std::string Metrics::text(const Service& service) const {
  const std::string labels = label("model_name", service.flags.served_names.front());
  std::string text = counts(labels, service);
  text += heading("vllm:request_success_total", "counter", "Choices finished, by reason.");
  for (std::size_t reason = 0; reason < finished.size(); ++reason) {
    text += sample("vllm:request_success_total",
                   labels + ',' + label("finished_reason", name_of(static_cast<FinishReason>(reason))),
                   static_cast<double>(finished[reason]));
  }
  const auto add = [&](const std::string& name, const Histogram& histogram, const char* help) {
    text += heading(name, "histogram", help) + histogram.samples(name, labels);
  };
  add("vllm:time_to_first_token_seconds", first_token_seconds, "From a request's arrival to its first token.");
  add("vllm:inter_token_latency_seconds", inter_token_seconds, "Between a choice's tokens.");
  add("vllm:request_time_per_output_token_seconds", seconds_per_token, "A choice's mean time between tokens.");
  add("vllm:e2e_request_latency_seconds", request_seconds, "From a request's arrival to its end.");
  add("vllm:request_queue_time_seconds", queue_seconds, "From a request's arrival until it first runs.");
  add("vllm:request_prefill_time_seconds", prefill_seconds, "From when a request first runs to its first token.");
  add("vllm:request_decode_time_seconds", decode_seconds, "From a request's first token to its last.");
  add("vllm:request_max_num_generation_tokens", longest_choice_tokens, "The tokens of a request's longest choice.");
  add("vllm:request_prompt_tokens", prompt_tokens, "A request's prompt tokens.");
  add("vllm:request_generation_tokens", generated_tokens, "A request's generated tokens.");
  return text;
}

}  // namespace windlass
