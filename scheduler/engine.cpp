#include "scheduler/engine.h"

#include <algorithm>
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

// How often an engine with nothing else to do looks for a slow grammar's mask.
constexpr std::chrono::milliseconds kMaskPoll{1};

// A place in the queue holds one context of prompts, which bounds its memory. No batch keeps all others out.
int queue_places(std::span<const Request> requests, int context, int all_places) {
  std::int64_t tokens = 0;
  for (const Request& request : requests) tokens += std::ssize(request.prompt);
  return static_cast<int>(std::clamp<std::int64_t>(ceil_div(tokens, context), 1, std::max(1, all_places / 2)));
}

}  // namespace

struct Submission {
  RequestId first = 0;
  std::vector<Request> requests;
  int places = 1;
};

struct Inbox {
  std::vector<Submission> submissions;
  std::vector<std::pair<RequestId, std::optional<int>>> cancellations;
  std::vector<std::pair<RequestId, bool>> pauses;
  std::int64_t requests = 0;
  std::int64_t places = 0;

  bool empty() const { return submissions.empty() && cancellations.empty() && pauses.empty(); }
};

class Engine::Loop {
 public:
  Loop(const Model& model, std::unique_ptr<Backend> backend, const EngineOptions& options)
      : Loop(model, measure(model, *backend), std::move(backend), options) {}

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
    counters.waiting += inbox_.requests + taken_requests_;
    return counters;
  }

  bool healthy() const {
    const std::scoped_lock lock(mutex_);
    return trouble_.empty();
  }

  RequestId submit(std::vector<Request> requests) {
    if (requests.empty()) throw InvalidInput("there is no prompt");
    for (const Request& request : requests) check_request(request, model_, sizes_.bounds);
    const int places = queue_places(requests, sizes_.bounds.context, options_.max_queued_requests);
    const std::scoped_lock lock(mutex_);
    if (!trouble_.empty()) throw EngineUnavailable(trouble_);
    if (stopping_) throw EngineUnavailable("the engine is stopping");
    // Requests that the next step has slots for are not queueing.
    const std::int64_t free_slots = counters_.waiting == 0 ? limits_.max_num_seqs - counters_.running : 0;
    if (const std::int64_t queued = queued_ + inbox_.places; queued >= options_.max_queued_requests + free_slots) {
      throw EngineUnavailable("the queue is full: " + std::to_string(queued) + " requests are waiting");
    }
    const RequestId first = std::exchange(next_id_, next_id_ + requests.size());
    inbox_.requests += std::ssize(requests);
    inbox_.places += places;
    inbox_.submissions.push_back({first, std::move(requests), places});
    wake_engine_.notify_one();
    return first;
  }

  void pause(RequestId first, bool paused) {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    inbox_.pauses.emplace_back(first, paused);
    wake_engine_.notify_one();
  }

  void cancel(RequestId request, std::optional<int> choice) {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    inbox_.cancellations.emplace_back(request, choice);
    wake_engine_.notify_one();
  }

 private:
  Loop(const Model& model, const ModelSize& size, std::unique_ptr<Backend>&& backend, const EngineOptions& options)
      : model_(model.info()),
        options_(options),
        backend_(std::move(backend)),
        sizes_(size_steps(model_, size, *backend_, options)),
        runner_(model, *backend_, {sizes_.bounds, options.usable_tokens, options.passes}) {
    sizes_.tower.stages = runner_.vision_stages();
    sizes_.tower.shares = [this](const VisionBatch& batch) { return runner_.tower_shares(batch); };
    size_pool(sizes_, model_, size, *backend_, options);
    if (sizes_.cache.blocks > 0) backend_->allocate_cache(model_.cache.layout, sizes_.cache.blocks);
    runner_.restart();
    scheduler_.emplace(sizes_);
    limits_ = limits_of(sizes_);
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
        counters_.running = counters_.waiting = counters_.blocks_in_use = taken_requests_ = 0;
      }
      warn(reason);
      end_all(FinishReason::error, reason);
    }
  }

  // Sleeps while there is nothing to do. False when it is time to stop.
  bool take_inbox() {
    std::unique_lock lock(mutex_);
    trouble_.clear();
    if (scheduler_->idle() || is_held_up_) {
      step_began_.reset();
      const auto has_news = [&] { return stopping_ || !inbox_.empty(); };
      scheduler_->awaits_masks() ? void(wake_engine_.wait_for(lock, kMaskPoll, has_news))
                                 : wake_engine_.wait(lock, has_news);
      wake_watchdog_.notify_one();
    }
    if (stopping_) return false;
    step_began_ = Clock::now();
    Inbox inbox = std::exchange(inbox_, {});
    queued_ += inbox.places;
    taken_requests_ = inbox.requests;
    lock.unlock();

    for (Submission& submission : inbox.submissions) {
      listen_to(submission);
      scheduler_->add(submission.first, std::move(submission.requests), submission.places);
    }
    for (const auto& [first, paused] : inbox.pauses) scheduler_->pause(first, paused);
    for (const auto& [id, choice] : inbox.cancellations) scheduler_->cancel(id, choice);
    return true;
  }

  void listen_to(Submission& submission) {
    RequestId id = submission.first;
    for (Request& request : submission.requests) listeners_.add(id++, request);
  }

  // Keeps the device's queue full: step n + 1 is submitted before step n is collected.
  void step() {
    const Plan& plan = scheduler_->plan();
    is_held_up_ = plan.empty() && runner_.in_flight() == 0;
    listeners_.mark_admitted(scheduler_->newly_admitted());
    publish();
    std::optional<std::span<const SampleResult>> results;
    try {
      if (runner_.in_flight() == 0) device_took_step_ = Clock::now();
      if (!plan.empty()) runner_.submit(plan);
      if (runner_.in_flight() >= (plan.empty() ? 1 : runner_.depth())) results = runner_.collect();
    } catch (const std::exception& error) {
      recover(std::string("a step failed: ") + error.what());
    }
    if (!results) return;
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> taken = now - std::exchange(device_took_step_, now);
    scheduler_->record(*results, runner_.take_pooled(), taken.count());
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
      queued_ = scheduler_->queued();
      taken_requests_ = 0;
    }
    listeners_.deliver(scheduler_->take_events());
  }

  // Answers every request, those still in the inbox too.
  std::vector<RequestId> end_all(FinishReason reason, const std::string& error) {
    std::unique_lock lock(mutex_);
    std::vector<Submission> submissions = std::exchange(inbox_.submissions, {});
    inbox_.requests = inbox_.places = 0;
    lock.unlock();
    for (Submission& submission : submissions) listen_to(submission);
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
  bool is_held_up_ = false;             // all that could run is paused, or waits for a mask
  Clock::time_point device_took_step_;  // the oldest in flight

  // Guards the rest, and is never held during a step or an event.
  mutable std::mutex mutex_;
  std::condition_variable wake_engine_;
  std::condition_variable wake_watchdog_;
  Inbox inbox_;
  RequestId next_id_ = 1;
  std::int64_t queued_ = 0;          // places in the queue, but for the inbox's
  std::int64_t taken_requests_ = 0;  // out of the inbox, and not yet in `counters_`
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
RequestId Engine::submit(Request request) { return loop_->submit(std::vector{std::move(request)}); }
RequestId Engine::submit(std::vector<Request> requests) { return loop_->submit(std::move(requests)); }
void Engine::pause(RequestId first, bool paused) { loop_->pause(first, paused); }
void Engine::cancel(RequestId request, std::optional<int> choice) { loop_->cancel(request, choice); }

}  // namespace windlass
