#include "tests/scheduler/rig.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <thread>

#include "ops/cpu_backend.h"
#include "scheduler/cache_manager.h"

namespace windlass::test {
namespace {

// Only a broken engine makes a test wait this long.
constexpr std::chrono::seconds kPatience{120};

// Keeps each run's results until they are collected, as a device with a queue does.
class QueuedProgram final : public Program {
 public:
  QueuedProgram(std::unique_ptr<Program> inner, const Graph& graph, int depth, RunHook hook)
      : inner_(std::move(inner)),
        name_(graph.name()),
        has_results_(graph.outputs().front().kind == Output::Kind::host),
        depth_(depth),
        hook_(std::move(hook)) {}

  void enqueue(const Run& run) override {
    Run seen = run;
    hook_(name_, seen);
    inner_->enqueue(seen);
    if (!has_results_) return;
    const Bytes bytes = inner_->collect().front();
    waiting_.emplace_back(bytes.begin(), bytes.end());
    EXPECT_LE(std::ssize(waiting_), depth_);
  }

  std::span<const Bytes> collect() override {
    collected_ = std::move(waiting_.at(0));
    waiting_.pop_front();
    view_ = collected_;
    return {&view_, 1};
  }

 private:
  std::unique_ptr<Program> inner_;
  std::string name_;
  bool has_results_;
  int depth_;
  RunHook hook_;
  std::deque<std::vector<std::byte>> waiting_;
  std::vector<std::byte> collected_;
  Bytes view_;
};

class WatchedBackend final : public Backend {
 public:
  WatchedBackend(const RigOptions& options, RunHook hook)
      : inner_(make_cpu_backend({.threads = options.threads})),
        device_(inner_->device()),
        memory_(options.memory),
        hook_(std::move(hook)) {
    device_.depth = options.depth;
    device_.uses_host_memory = !memory_ || options.memory_is_the_hosts;
  }

  const DeviceInfo& device() const override { return device_; }
  MemoryInfo memory() const override { return memory_.value_or(inner_->memory()); }
  DType precision_for(DType weights) const override { return inner_->precision_for(weights); }
  bool supports(const Node& node) const override { return inner_->supports(node); }
  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    return std::make_unique<QueuedProgram>(inner_->compile(graph, bounds), graph, device_.depth, hook_);
  }
  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    inner_->allocate_cache(layout, blocks);
  }
  void finish() override { inner_->finish(); }

 private:
  std::unique_ptr<Backend> inner_;
  DeviceInfo device_;
  std::optional<MemoryInfo> memory_;
  RunHook hook_;
};

void append(Answer& answer, const Event& event) {
  EXPECT_FALSE(answer.finish) << "an event follows the last";
  for (const ScoredToken& token : event.prompt_tokens) answer.prompt_logprobs.push_back(token.logprob);
  for (const ScoredToken& token : event.tokens) {
    answer.tokens.push_back(token.token);
    answer.logprobs.push_back(token.logprob);
    for (const TokenLogprob& other : token.top) {
      answer.top_tokens.push_back(other.token);
      answer.top_logprobs.push_back(other.logprob);
    }
  }
  answer.pooled = event.pooled;
  answer.finish = event.finish;
  answer.error = event.error;
}

}  // namespace

Request request_for(const Case& asked, int max_tokens) {
  return {.prompt = asked.prompt,
          .media = asked.media,
          .sampling = {.temperature = 0, .top_logprobs = 5},
          .max_tokens = max_tokens};
}

Request request_for(const Case& asked) { return request_for(asked, static_cast<int>(asked.tokens.size())); }

float error_against(const Case& expected, const Answer& answer) {
  float error = 0;
  for (std::size_t i = 0; i < expected.tokens.size(); ++i) {
    if (i >= answer.tokens.size() || answer.tokens[i] != expected.tokens[i]) return INFINITY;
    for (std::size_t rank = 0; rank < 5; ++rank) {
      error = std::max(error, std::abs(answer.top_logprobs.at(5 * i + rank) - expected.top[i][rank].logprob));
    }
  }
  for (std::size_t i = 0; i < answer.prompt_logprobs.size(); ++i) {
    error = std::max(error, std::abs(answer.prompt_logprobs[i] - expected.prompt_logprobs.at(i)));
  }
  return error;
}

Rig::Rig(const RigOptions& options)
    : fixture_(options.fixture),
      model_(load_model(fixture_folder(options.fixture), {.dtype = options.dtype,
                                                          .quantization = options.quantization,
                                                          .convert = options.convert,
                                                          .drafter = options.drafter})) {
  EngineOptions engine = options.engine;
  if (const std::optional<int> tokens = options.pool_tokens) {
    const CachePlan& cache = model_->info().cache;
    // A step that may have to take an image whole is as good as unbounded.
    const int step = model_->info().two_way_images ? *tokens : engine.max_num_batched_tokens.value_or(*tokens);
    engine.kv_cache_memory_bytes = CacheOptions{cache.groups}.least_blocks(*tokens, step) * cache.block_bytes;
  }
  const auto forward = [this](const std::string& program, Run& run) {
    const std::scoped_lock lock(hook_mutex_);
    if (hook_) hook_(program, run);
  };
  engine_ = std::make_unique<Engine>(*model_, std::make_unique<WatchedBackend>(options, forward), engine);
}

void Rig::hook(RunHook hook) {
  const std::scoped_lock lock(hook_mutex_);
  hook_ = std::move(hook);
}

RequestId Rig::submit(Request request) {
  const auto ticket = std::make_shared<Ticket>(Ticket{std::vector<Answer>(std::max(request.choices, 0))});
  request.on_event = [this, ticket, also = request.on_event](const Event& event) {
    if (also) also(event);
    const std::scoped_lock lock(mutex_);
    append(ticket->answers.at(event.choice), event);
    ticket->cached_tokens = event.cached_tokens;
    changed_.notify_all();
  };
  const RequestId id = engine_->submit(std::move(request));
  const std::scoped_lock lock(mutex_);
  tickets_[id] = ticket;
  return id;
}

const Answer& Rig::wait(RequestId ticket, int choice) {
  std::unique_lock lock(mutex_);
  const Answer& answer = tickets_.at(ticket)->answers.at(choice);
  if (!changed_.wait_for(lock, kPatience, [&] { return answer.finish.has_value(); })) {
    throw std::runtime_error("the request never ended");
  }
  return answer;
}

// They are submitted from the engine's own thread, in the event of a request that leaves no page behind.
std::vector<RequestId> Rig::submit_together(const std::vector<Request>& requests) {
  std::vector<RequestId> tickets;
  ask({.prompt = {0}, .max_tokens = 1, .on_event = [&](const Event&) {
         for (const Request& request : requests) tickets.push_back(submit(request));
       }});
  return tickets;
}

int Rig::cached_tokens(RequestId ticket) {
  wait(ticket);
  const std::scoped_lock lock(mutex_);
  return tickets_.at(ticket)->cached_tokens;
}

EngineCounters Rig::settle() {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (true) {
    const EngineCounters counters = engine_->counters();
    if (counters.running + counters.waiting + counters.blocks_in_use == 0) return counters;
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the engine never let go of its pages");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace windlass::test
