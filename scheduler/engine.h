// The engine: one thread that turns requests into steps. Every method is thread-safe and returns at once.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "graph/compiler.h"
#include "model_runner/model.h"
#include "scheduler/counters.h"
#include "scheduler/drafter.h"

namespace windlass {

// Unset options are chosen to suit the device.
struct EngineOptions {
  std::optional<int> max_model_len;  // unset: the model's, shrunk to what the KV pool holds
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  std::optional<std::size_t> kv_cache_memory_bytes;
  std::optional<std::size_t> embedding_cache_bytes;  // raised to what the largest image or video needs
  double gpu_memory_utilization = 0.9;
  bool enable_prefix_caching = true;
  int max_queued_requests = 1024;
  int usable_tokens = 0;  // the tokenizer's size, past which ids are never sampled; 0 means the whole vocabulary
  PassOptions passes;
  std::optional<std::chrono::milliseconds> step_timeout;  // a step that takes longer counts as a stall
  std::function<void(const std::string&)> warn;           // told of a shrunk context, a failed step and a stall
  Speculation speculation{};
};

struct EngineLimits {
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int page_size = 0;
  std::int64_t blocks = 0;
  std::int64_t cache_tokens = 0;  // what the blocks hold, in sequences as long as the context
};

// The queue is full, or the engine has stopped.
class EngineUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Engine {
 public:
  // Compiles the model, packs its weights and sizes the KV pool. Throws, with the sizes, if they do not fit.
  Engine(const Model& model, std::unique_ptr<Backend> backend, const EngineOptions& options);
  // Cancels what is still running.
  ~Engine();

  const EngineLimits& limits() const;
  const DeviceInfo& device() const;
  EngineCounters counters() const;
  // False once the engine has failed for good, or has work and makes no progress.
  bool healthy() const;

  // Throws InvalidInput if the request can never run, and EngineUnavailable if it cannot now.
  RequestId submit(Request request);
  // Takes all or none, numbered from the id returned. They wait as one request, and share one request's part of the
  // slots.
  RequestId submit(std::vector<Request> requests);
  // Stops or resumes work on all that were submitted with `first`. Steps in flight still give their events.
  void pause(RequestId first, bool paused);
  // Ends one choice, or all, by the next step. Does nothing to one that has ended.
  void cancel(RequestId request, std::optional<int> choice = {});

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace windlass
