// Splits the device's time among kernels, and among the parts of a launch that has several.
#include <algorithm>
#include <utility>

#include "gpu/runtime/driver.h"

namespace windlass::gpu {
namespace {

// Timing slows every launch, so it has a queue of its own for as long as this lives.
class TimedQueue {
 public:
  explicit TimedQueue(Driver& driver)
      : driver_(driver), usual_(std::exchange(driver.queue, driver.make_queue(CL_QUEUE_PROFILING_ENABLE))) {
    driver.timed.emplace();
  }
  TimedQueue(const TimedQueue&) = delete;
  TimedQueue& operator=(const TimedQueue&) = delete;
  ~TimedQueue() {
    driver_.queue.finish();
    driver_.queue = usual_;
    driver_.timed.reset();
  }

 private:
  Driver& driver_;
  cl::CommandQueue usual_;
};

double share_of(const TimedLaunch& launch, std::size_t part) {
  const std::vector<std::uint64_t>& clock = launch.clock;
  if (clock.empty()) return 1;
  return static_cast<double>(clock[part + 1] - clock[part]) / static_cast<double>(clock.back() - clock.front());
}

std::vector<KernelTime> sum_by_name(const std::deque<TimedLaunch>& launches) {
  std::map<std::string, KernelTime> totals;
  for (const TimedLaunch& launch : launches) {
    const cl_ulong nanoseconds = launch.event.getProfilingInfo<CL_PROFILING_COMMAND_END>() -
                                 launch.event.getProfilingInfo<CL_PROFILING_COMMAND_START>();
    for (std::size_t part = 0; part < launch.parts.size(); ++part) {
      KernelTime& total = totals[launch.parts[part]];
      ++total.launches;
      total.seconds += 1e-9 * static_cast<double>(nanoseconds) * share_of(launch, part);
    }
  }
  std::vector<KernelTime> times;
  times.reserve(totals.size());
  for (const auto& [name, total] : totals) times.push_back({name, total.launches, total.seconds});
  std::ranges::sort(times, std::greater{}, &KernelTime::seconds);
  return times;
}

}  // namespace

std::vector<KernelTime> Device::profile(const std::function<void()>& work) {
  finish();
  const TimedQueue timing(*driver_);
  work();
  finish();
  return sum_by_name(*driver_->timed);
}

bool Device::is_profiling() const { return driver_->timed.has_value(); }

}  // namespace windlass::gpu
