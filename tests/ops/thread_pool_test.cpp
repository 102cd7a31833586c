#include "ops/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <ctime>
#include <latch>
#include <stdexcept>

namespace windlass::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceWithMoreThreadsThanCores) {
  ThreadPool pool(9);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 41);
    pool.for_each(std::ssize(runs), [&](std::int64_t task, int) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1)) << "job " << job;
  }
}

TEST(ThreadPool, RunsCoverEveryTaskOnceAndNeverLeakIntoAJobOfSingleTasks) {
  ThreadPool pool(5);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 211);
    const int shortest = job % 2 * (job % 13);
    std::atomic<std::int64_t> longest = 0;
    pool.for_runs(std::ssize(runs), shortest, [&](std::int64_t first, std::int64_t count, int) {
      for (std::int64_t task = first; task < first + count; ++task) ++runs[task];
      if (count > 1) longest = count;
    });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1)) << "job " << job;
    ASSERT_TRUE(shortest == 0 ? longest == 0 : longest > 1 || runs.size() < 100) << "job " << job;
  }
}

TEST(ThreadPool, WakesEveryThreadUnderItsOwnNumber) {
  ThreadPool pool(4);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch together(4);
  std::vector<int> tasks(4);
  pool.for_each(4, [&](std::int64_t, int thread) {
    ++tasks[thread];
    together.arrive_and_wait();
  });
  EXPECT_EQ(tasks, std::vector<int>(4, 1));
}

TEST(ThreadPool, PassesOnAFailureAndCarriesOn) {
  ThreadPool pool(3);
  const auto fail_once = [](std::int64_t task, int) {
    if (task == 77) throw std::runtime_error("truncated");
  };
  EXPECT_THROW(pool.for_each(100, fail_once), std::runtime_error);
  std::atomic<std::int64_t> sum = 0;
  pool.for_rows(1000, 100, [&](std::int64_t row, int) { sum += row; });
  EXPECT_EQ(sum, 999 * 1000 / 2);
}

TEST(ThreadPool, UsesNoProcessorTimeWhenIdle) {
  ThreadPool pool(4);
  pool.for_each(64, [](std::int64_t, int) {});
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
}

}  // namespace
}  // namespace windlass::cpu
