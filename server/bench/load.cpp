#include "server/bench/load.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <random>
#include <sstream>
#include <thread>

#include "server/bench/statistics.h"
#include "server/hub/curl_transfer.h"
#include "server/support/json.h"

namespace windlass {
namespace {

// One kept-alive connection. Each has a thread that sleeps in it, so a chunk is timed as it arrives.
class Connection {
 public:
  Connection(const Target& target, const std::string& path) : transfer_({target.root + path, target.api_key}) {
    // Without the empty Expect, libcurl would spend a round trip before each large body.
    for (const char* header : {"Content-Type: application/json", "Expect:"}) {
      headers_.reset(curl_slist_append(headers_.release(), header));
    }
    transfer_.set(CURLOPT_HTTPHEADER, headers_.get());
    transfer_.set(CURLOPT_PROTOCOLS_STR, "http,https");
    transfer_.set(CURLOPT_FOLLOWLOCATION, 0L);
    transfer_.set(CURLOPT_FAILONERROR, 0L);
    transfer_.set(CURLOPT_LOW_SPEED_TIME, 0L);
    transfer_.set(CURLOPT_TIMEOUT_MS, static_cast<long>(target.timeout_seconds * 1000));
  }

  Outcome post(const std::string& body, BenchClock::time_point due) {
    transfer_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    transfer_.set(CURLOPT_POSTFIELDS, body.data());
    ReplyReader reader;
    const CURLcode code = transfer_.try_perform([&](std::string_view bytes) {
      reader.read(bytes, seconds_since(due));
      return true;
    });
    return reader.finish(transfer_.status(), code == CURLE_OK ? "" : curl_easy_strerror(code), seconds_since(due));
  }

 private:
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  Transfer transfer_;
};

// Redrawn in place on a terminal; a line every few seconds in a log.
class Progress {
 public:
  Progress(std::string label, std::size_t total) : label_(std::move(label)), total_(total) {}

  void count(const Outcome& outcome) {
    const std::scoped_lock lock(mutex_);
    failed_ += outcome.failure.empty() ? 0 : 1;
    if (++done_ == total_) all_done_.notify_one();
  }

  void show_until_done(BenchClock::time_point start) {
    const bool terminal = isatty(STDERR_FILENO) != 0;
    std::unique_lock lock(mutex_);
    for (bool done = false; !done;) {
      done =
          all_done_.wait_for(lock, std::chrono::milliseconds(terminal ? 200 : 5000), [&] { return done_ == total_; });
      std::fprintf(stderr, "%s: %zu of %zu requests, %zu failed, %.0f s%c", label_.c_str(), done_, total_, failed_,
                   seconds_since(start), terminal && !done ? '\r' : '\n');
    }
  }

 private:
  std::string label_;
  std::size_t total_;
  std::mutex mutex_;
  std::condition_variable all_done_;
  std::size_t done_ = 0;
  std::size_t failed_ = 0;
};

}  // namespace

std::string api_root(std::string url) {
  if (url.find("://") == std::string::npos) url = "http://" + url;
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    throw std::invalid_argument("--url must begin with http:// or https://, not '" + url + "'");
  }
  for (const std::string_view ending : {"/", "/chat/completions", "/completions"}) {
    if (url.ends_with(ending)) url.erase(url.size() - ending.size());
  }
  return url.ends_with("/v1") ? url : url + "/v1";
}

std::string first_model(const Target& target) {
  const std::string url = target.root + "/models";
  const Json::json_pointer id("/data/0/id");
  const Json list = try_parse_json(fetch_text({url, target.api_key})).value_or(Json());
  if (!list.contains(id) || !list[id].is_string())
    throw std::runtime_error(url + " lists no model; name one by --model");
  return list[id];
}

std::string Load::name() const {
  std::ostringstream text;
  if (rate > 0) {
    text << rate << " a second";
  } else {
    text << concurrency << " at once";
  }
  return text.str();
}

std::vector<double> poisson_arrivals(double rate, int count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::exponential_distribution<double> gap(rate);
  std::vector<double> arrivals(count);
  for (int index = 1; index < count; ++index) arrivals[index] = arrivals[index - 1] + gap(random);
  return arrivals;
}

LoadRun run_load(const Target& target, const std::string& path, const std::vector<std::string>& bodies,
                 const Load& load, std::uint64_t seed, const std::string& label) {
  const int count = static_cast<int>(bodies.size());
  const std::vector<double> arrivals = load.rate > 0 ? poisson_arrivals(load.rate, count, seed) : std::vector<double>();
  std::vector<std::unique_ptr<Connection>> connections(std::min(load.concurrency, count));
  for (auto& connection : connections) connection = std::make_unique<Connection>(target, path);

  LoadRun run{.outcomes = std::vector<Outcome>(count)};
  Progress progress(label, count);
  std::atomic<int> next = 0;
  const auto start = BenchClock::now();
  const auto due = [&](int index) {
    if (arrivals.empty()) return BenchClock::now();
    return start + std::chrono::duration_cast<BenchClock::duration>(std::chrono::duration<double>(arrivals[index]));
  };
  const auto send = [&](Connection* connection) {
    for (int index = next++; index < count; index = next++) {
      const auto time = due(index);
      std::this_thread::sleep_until(time);
      progress.count(run.outcomes[index] = connection->post(bodies[index], time));
    }
  };

  std::vector<std::jthread> threads;
  threads.reserve(connections.size());
  for (const auto& connection : connections) threads.emplace_back(send, connection.get());
  progress.show_until_done(start);
  run.seconds = seconds_since(start);
  return run;
}

}  // namespace windlass
