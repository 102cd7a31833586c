#include "ops/thread_pool.h"

#include <chrono>
#include <utility>

namespace windlass::cpu {
namespace {

// Longer than the gap between two steps, so that no worker sleeps while a reply is being generated.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kPausesPerYield = 64;

void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// Returns the first value that `accept` takes. Spinning yields often: a thread with work may be waiting for this core.
template <class Accept>
int await(const std::atomic<int>& value, Accept accept) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int round = 1;; ++round) {
    const int seen = value.load(std::memory_order_acquire);
    if (accept(seen)) return seen;
    if (round % kPausesPerYield != 0) {
      pause_core();
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    } else {
      value.wait(seen, std::memory_order_acquire);
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(static_cast<std::size_t>(threads)) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++job_;
  job_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::Range::next_run() const {
  if (shortest == 0) return 1;
  const int least = shortest;
  return left() < 2 * least ? left() : left() / 2 / least * least;
}

void ThreadPool::run(std::int64_t count, int shortest, const void* task, Call call) {
  if (count <= 1 || size() == 1) {
    const std::int64_t length = shortest == 0 ? 1 : count;
    for (std::int64_t first = 0; first < count; first += length) call(task, first, length, 0);
    return;
  }
  task_ = task;
  call_ = call;
  unfinished_.store(static_cast<int>(count), std::memory_order_relaxed);
  const auto first_of = [&](int thread) { return static_cast<std::uint64_t>((count * thread + size() - 1) / size()); };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].tasks.store({first_of(thread), first_of(thread + 1), static_cast<std::uint8_t>(shortest)},
                                std::memory_order_release);
  }
  ++job_;
  job_.notify_all();
  work(0);
  await(unfinished_, [](int tasks) { return tasks == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(int thread) {
  int finished = 0;
  for (int distance = 0; distance < size(); ++distance) {
    std::atomic<Range>& share = shares_[(thread + distance) % size()].tasks;
    const bool own = distance == 0;
    for (Range range = share.load(std::memory_order_relaxed); range.next < range.end;) {
      const int length = range.next_run();
      Range rest = range;
      own ? rest.next += length : rest.end -= length;
      if (!share.compare_exchange_weak(range, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
      try {
        call_(task_, own ? range.next : rest.end, length, thread);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex_);
        failure_ = std::current_exception();
      }
      finished += length;
      range = share.load(std::memory_order_relaxed);
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

void ThreadPool::serve(int thread) {
  for (int job = 0; !stopping_; work(thread)) {
    job = await(job_, [job](int latest) { return latest != job; });
  }
}

}  // namespace windlass::cpu
