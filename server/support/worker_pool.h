// Threads that run jobs in the order given. The one that worked last is woken first, as its memory is still resident.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace windlass {

// Half the machine's cores, within these bounds.
int share_of_cores(int least, int most);

class WorkerPool {
 public:
  WorkerPool(int threads, std::size_t capacity);
  // Drops the jobs that have not started.
  ~WorkerPool();

  // False if `capacity` jobs already wait. A job must not throw.
  bool try_post(std::function<void()> job);

 private:
  void work();

  std::size_t capacity_;
  std::mutex mutex_;
  std::vector<std::condition_variable*> idle_;
  std::deque<std::function<void()>> jobs_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace windlass
