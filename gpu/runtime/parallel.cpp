#include "gpu/runtime/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace windlass::gpu {

std::size_t worker_count(std::size_t jobs) {
  constexpr std::size_t kMostWorkers = 16;  // enough to fill the bus
  return std::min(jobs, std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, kMostWorkers));
}

void parallel_for(std::size_t jobs, const std::function<void(std::size_t, std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto take_jobs = [&](std::size_t worker) {
    try {
      for (std::size_t job = next++; job < jobs; job = next++) work(job, worker);
    } catch (...) {
      next = jobs;
      throw;
    }
  };
  std::vector<std::future<void>> workers(worker_count(jobs));
  for (std::size_t i = 0; i < workers.size(); ++i) workers[i] = std::async(std::launch::async, take_jobs, i);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace windlass::gpu
