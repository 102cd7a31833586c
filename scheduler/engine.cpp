#include "scheduler/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "model_runner/runner.h"
#include "scheduler/check_request.h"
#include "scheduler/listeners.h"
#include "scheduler/scheduler.h"
#include "scheduler/sizing.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;

// One layer of a tower over a very large image can take a small CPU minutes.
constexpr std::chrono::minutes kHostStepTimeout{10};
constexpr std::chrono::minutes kGpuStepTimeout{1};

struct Inbox {
  std::vector<std::pair<RequestId, Request>> requests;
  std::vector<std::pair<RequestId, std::optional<int>>> cancellations;

  bool empty() const { return requests.empty() && cancellations.empty(); }
};

}  // namespace

class Engine::Loop {
 public:
  Loop(const Model& model, std::unique_ptr<Backend> backend, const EngineOptions& options)
      : Loop(model, measure(model), std::move(backend), options) {}

  ~Loop() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wake_engine_.notify_one();
    wake_watchdog_.notify_one();
    watchdog_.join();
    thread_.join();
  }

  const EngineLimits& limits() const { return limits_; }
  const DeviceInfo& device() const { return backend_->device(); }

  EngineCounters counters() const {
    const std::scoped_lock lock(mutex_);
    EngineCounters counters = counters_;
    counters.waiting += queued_ - queued_at_snapshot_;
    return counters;
  }

  bool healthy() const {
    const std::scoped_lock lock(mutex_);
    return trouble_.empty();
  }

  RequestId submit(Request request) {
    check_request(request, model_, sizes_.bounds);
    const std::scoped_lock lock(mutex_);
    if (!trouble_.empty()) throw EngineUnavailable(trouble_);
    if (stopping_) throw EngineUnavailable("the engine is stopping");
    // Requests that the next step has slots for are not queueing.
    const std::int64_t free_slots = counters_.waiting == 0 ? limits_.max_num_seqs - counters_.running : 0;
    if (queued_ >= options_.max_queued_requests + free_slots) {
      throw EngineUnavailable("the queue is full: " + std::to_string(queued_) + " requests are waiting");
    }
    ++queued_;
    inbox_.requests.emplace_back(++last_id_, std::move(request));
    wake_engine_.notify_one();
    return last_id_;
  }

  void cancel(RequestId request, std::optional<int> choice) {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    inbox_.cancellations.emplace_back(request, choice);
    wake_engine_.notify_one();
  }

 private:
  Loop(const Model& model, const ModelSize& size, std::unique_ptr<Backend> backend, const EngineOptions& options)
      : model_(model.info()),
        options_(options),
        backend_(std::move(backend)),
        sizes_(size_steps(model_, size, *backend_, options)),
        runner_(model, *backend_, {sizes_.bounds, options.usable_tokens, options.passes}) {
    sizes_.tower_stages = runner_.vision_stages();
    size_pool(sizes_, model_, size, *backend_, options);
    backend_->allocate_cache(model_.cache, sizes_.pages);
    runner_.restart();
    scheduler_.emplace(sizes_);
    limits_ = {sizes_.bounds.context, sizes_.bounds.sequences, sizes_.bounds.tokens, sizes_.page_size, sizes_.pages};
    thread_ = std::thread([this] { run(); });
    watchdog_ = std::thread([this] { watch(); });
  }

  void run() {
    try {
      while (take_inbox()) {
        step();
        publish();
      }
      backend_->finish();
      end_all(FinishReason::cancelled, {});
    } catch (const std::exception& error) {
      const std::string reason = std::string("the engine has failed: ") + error.what();
      {
        const std::scoped_lock lock(mutex_);
        trouble_ = reason;
        stopping_ = true;
        counters_.running = counters_.waiting = counters_.pages_in_use = 0;
      }
      warn(reason);
      end_all(FinishReason::error, reason);
    }
  }

  // Sleeps while there is nothing to do. False when it is time to stop.
  bool take_inbox() {
    std::unique_lock lock(mutex_);
    trouble_.clear();
    if (scheduler_->idle()) {
      step_began_.reset();
      wake_engine_.wait(lock, [&] { return stopping_ || !inbox_.empty(); });
      wake_watchdog_.notify_one();
    }
    if (stopping_) return false;
    step_began_ = Clock::now();
    Inbox inbox = std::exchange(inbox_, {});
    lock.unlock();

    for (auto& [id, request] : inbox.requests) {
      listeners_.add(id, request);
      scheduler_->add(id, std::move(request));
    }
    for (const auto& [id, choice] : inbox.cancellations) scheduler_->cancel(id, choice);
    return true;
  }

  // Keeps the device's queue full: step n + 1 is submitted before step n is collected.
  void step() {
    const Plan& plan = scheduler_->plan();
    publish();
    std::optional<std::span<const SampleResult>> results;
    try {
      if (!plan.empty()) runner_.submit(plan);
      if (runner_.in_flight() >= (plan.empty() ? 1 : runner_.depth())) results = runner_.collect();
    } catch (const std::exception& error) {
      recover(std::string("a step failed: ") + error.what());
    }
    if (results) scheduler_->record(*results);
  }

  // Throws if the device cannot go on.
  void recover(const std::string& reason) {
    warn(reason);
    scheduler_->fail_steps(reason);
    publish();
    runner_.restart();
  }

  // Counters come first, so that whoever hears of an end sees it counted.
  void publish() {
    const EngineCounters counters = scheduler_->counters();
    {
      const std::scoped_lock lock(mutex_);
      counters_ = counters;
      queued_at_snapshot_ = scheduler_->queued();
      queued_ = queued_at_snapshot_ + std::ssize(inbox_.requests);
    }
    listeners_.deliver(scheduler_->take_events());
  }

  // Answers every request, those still in the inbox too.
  std::vector<RequestId> end_all(FinishReason reason, const std::string& error) {
    std::unique_lock lock(mutex_);
    auto requests = std::exchange(inbox_.requests, {});
    queued_ = queued_at_snapshot_;
    lock.unlock();
    for (auto& [id, request] : requests) listeners_.add(id, request);
    return listeners_.end_all(reason, error);
  }

  // Fails the waiters of a step that does not return. If it ever does, the engine goes on without them.
  void watch() {
    const auto timeout = options_.step_timeout.value_or(device().uses_host_memory ? kHostStepTimeout : kGpuStepTimeout);
    const std::string reason =
        "the engine has stalled: a step has run for over " + std::to_string(timeout.count()) + " ms";
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      if (!step_began_) {
        wake_watchdog_.wait(lock);
      } else if (const auto deadline = *step_began_ + timeout; Clock::now() < deadline) {
        wake_watchdog_.wait_until(lock, deadline);
      } else {
        trouble_ = reason;
        step_began_ = Clock::now();
        lock.unlock();
        warn(reason);
        for (const RequestId id : end_all(FinishReason::error, reason)) cancel(id, {});
        lock.lock();
      }
    }
  }

  void warn(const std::string& message) const {
    if (options_.warn) options_.warn(message);
  }

  const ModelInfo model_;
  const EngineOptions options_;
  std::unique_ptr<Backend> backend_;
  SchedulerOptions sizes_;
  EngineLimits limits_;
  Listeners listeners_;

  // Only the engine's thread touches these.
  Runner runner_;
  std::optional<Scheduler> scheduler_;

  // Guards the rest, and is never held during a step or an event.
  mutable std::mutex mutex_;
  std::condition_variable wake_engine_;
  std::condition_variable wake_watchdog_;
  Inbox inbox_;
  RequestId last_id_ = 0;
  std::int64_t queued_ = 0;  // requests that have never run
  std::int64_t queued_at_snapshot_ = 0;
  EngineCounters counters_;
  std::optional<Clock::time_point> step_began_;
  std::string trouble_;  // why requests are refused; empty while healthy
  bool stopping_ = false;

  std::thread thread_;
  std::thread watchdog_;
};

Engine::Engine(const Model& model, std::unique_ptr<Backend> backend, const EngineOptions& options)
    : loop_(std::make_unique<Loop>(model, std::move(backend), options)) {}

Engine::~Engine() = default;

const EngineLimits& Engine::limits() const { return loop_->limits(); }
const DeviceInfo& Engine::device() const { return loop_->device(); }
EngineCounters Engine::counters() const { return loop_->counters(); }
bool Engine::healthy() const { return loop_->healthy(); }
RequestId Engine::submit(Request request) { return loop_->submit(std::move(request)); }
void Engine::cancel(RequestId request, std::optional<int> choice) { loop_->cancel(request, choice); }

}  // namespace windlass
