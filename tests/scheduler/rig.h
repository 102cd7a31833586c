// An engine on a tiny checkpoint and the CPU back end, which tests can watch, disturb and run two steps deep.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "scheduler/engine.h"
#include "tests/fixtures/fixture.h"

namespace windlass::test {

struct Answer {
  std::vector<TokenId> tokens;
  std::vector<float> logprobs;
  std::vector<TokenId> top_tokens;  // of every step, one after another
  std::vector<float> top_logprobs;
  std::vector<float> prompt_logprobs;
  std::vector<float> pooled;
  std::optional<FinishReason> finish;
  std::string error;

  bool operator==(const Answer&) const = default;
};

struct RigOptions {
  std::string fixture = "llama";
  EngineOptions engine{};
  std::optional<int> pool_tokens{};
  int depth = 1;
  int threads = 1;
  std::optional<DType> dtype = DType::f32;
  std::string quantization{};
  std::optional<MemoryInfo> memory{};  // what the device claims
  bool memory_is_the_hosts = false;
  std::string convert = "auto";
  DrafterOptions drafter{};
};

// Sees each run on the engine's thread, before the back end does. `program` is its graph's name.
using RunHook = std::function<void(const std::string& program, Run& run)>;

// Greedy, with logprobs.
Request request_for(const Case& asked, int max_tokens);
Request request_for(const Case& asked);

// The largest difference from transformers' logprobs; infinite if a token differs.
float error_against(const Case& expected, const Answer& answer);

class Rig {
 public:
  explicit Rig(const RigOptions& options = {});

  Engine& engine() { return *engine_; }
  const Model& model() const { return *model_; }
  Case load(const std::string& name) const { return load_case(fixture_, name, *model_); }
  // Only while the engine is idle.
  void hook(RunHook hook);
  // Destroys the engine.
  void stop() { engine_.reset(); }

  // A ticket names the request's answers. Its own `on_event`, if it has one, is still called.
  RequestId submit(Request request);
  const Answer& wait(RequestId ticket, int choice = 0);
  Answer ask(const Request& request) { return wait(submit(request)); }
  // All reach the scheduler before the same step.
  std::vector<RequestId> submit_together(const std::vector<Request>& requests);

  int cached_tokens(RequestId ticket);
  // Returns once every request so far has ended and its steps are collected.
  EngineCounters settle();

 private:
  struct Ticket {
    std::vector<Answer> answers;
    int cached_tokens = 0;
  };

  std::string fixture_;
  std::unique_ptr<Model> model_;
  std::mutex hook_mutex_;
  RunHook hook_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<RequestId, std::shared_ptr<Ticket>> tickets_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace windlass::test
