#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

namespace windlass {

using BenchClock = std::chrono::steady_clock;

inline double seconds_since(BenchClock::time_point start) {
  return std::chrono::duration<double>(BenchClock::now() - start).count();
}

// Interpolates between neighbouring samples, as NumPy does. Zero if there are none.
inline double percentile(std::vector<double> samples, double percent) {
  if (samples.empty()) return 0;
  std::ranges::sort(samples);
  const double place = percent / 100 * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)], place - std::floor(place));
}

}  // namespace windlass
