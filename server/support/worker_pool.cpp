#include "server/support/worker_pool.h"

#include <algorithm>

namespace windlass {

int share_of_cores(int least, int most) {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency() / 2), least, most);
}

WorkerPool::WorkerPool(int threads, std::size_t capacity) : capacity_(capacity) {
  for (int thread = 0; thread < threads; ++thread) threads_.emplace_back([this] { work(); });
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (std::condition_variable* wake : idle_) wake->notify_one();
}

bool WorkerPool::try_post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (jobs_.size() >= capacity_) return false;
  jobs_.push_back(std::move(job));
  if (!idle_.empty()) {
    idle_.back()->notify_one();
    idle_.pop_back();
  }
  return true;
}

void WorkerPool::work() {
  std::condition_variable wake;
  while (true) {
    std::unique_lock lock(mutex_);
    while (!stopping_ && jobs_.empty()) {
      idle_.push_back(&wake);
      wake.wait(lock);
      std::erase(idle_, &wake);
    }
    if (stopping_) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace windlass
