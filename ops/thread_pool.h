// Runs the tasks of one kernel on all cores, the caller's included.
//
// Each thread starts on its own run of tasks, so that it streams adjacent weights, and then steals from the others.
// The caller waits for tasks, never for threads: one that the system has set aside holds nobody up unless it is in the
// middle of a task. Workers spin between kernels and sleep when no more come.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace windlass::cpu {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Calls task(index, thread) for each index below `count`. If tasks throw, one exception is rethrown at the end.
  template <class Task>
  void for_each(std::int64_t count, const Task& task) {
    for_runs(count, 0, [&](std::int64_t index, std::int64_t, int thread) { task(index, thread); });
  }

  // For tasks that go faster in bulk: calls tasks(first, count, thread) for runs that start long and halve down to
  // `shortest`, so that the threads still end together. With a `shortest` of 0, each run is one task.
  template <class Tasks>
  void for_runs(std::int64_t count, int shortest, const Tasks& tasks) {
    run(count, shortest, &tasks, [](const void* erased, std::int64_t first, std::int64_t length, int thread) {
      (*static_cast<const Tasks*>(erased))(first, length, thread);
    });
  }

  // The same for cheap tasks that touch about `elements` values each: they go in batches, and few stay on the caller.
  template <class Task>
  void for_rows(std::int64_t count, std::int64_t elements, const Task& task) {
    const std::int64_t batch = kBatchElements / std::max<std::int64_t>(elements, 1) + 1;
    for_each((count + batch - 1) / batch, [&](std::int64_t index, int thread) {
      const std::int64_t end = std::min(count, (index + 1) * batch);
      for (std::int64_t row = index * batch; row < end; ++row) task(row, thread);
    });
  }

 private:
  using Call = void (*)(const void* task, std::int64_t first, std::int64_t count, int thread);
  static constexpr std::int64_t kBatchElements = 4096;

  // One word, so that a thread claims tasks by the rule of the job that they belong to.
  struct alignas(8) Range {
    std::uint64_t next : 28 = 0;
    std::uint64_t end : 28 = 0;
    std::uint64_t shortest : 8 = 0;

    int left() const { return static_cast<int>(end - next); }
    int next_run() const;
  };
  // On its own pair of cache lines, which processors fetch together.
  struct alignas(128) Share {
    std::atomic<Range> tasks;
  };

  void run(std::int64_t count, int shortest, const void* task, Call call);
  void work(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::atomic<bool> stopping_ = false;
  // Read only by a thread that has claimed a task, which proves that the job is not over.
  const void* task_ = nullptr;
  Call call_ = nullptr;
  alignas(128) std::atomic<int> job_ = 0;
  alignas(128) std::atomic<int> unfinished_ = 0;
};

}  // namespace windlass::cpu
