#include "server/support/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "server/support/log.h"

namespace windlass {

ProgressBar::ProgressBar(std::string label, std::uintmax_t size, std::string whole)
    : label_(std::move(label)), size_(size), whole_(std::move(whole)), terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(std::uintmax_t done) {
  constexpr int kWidth = 30;
  const auto now = std::chrono::steady_clock::now();
  const auto interval = std::chrono::milliseconds(terminal_ ? 100 : 5000);
  if (size_ == 0 || (done < size_ && now - shown_ < interval)) return;
  shown_ = now;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(size_));
  const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
  std::array<char, 400> line{};
  std::snprintf(line.data(), line.size(), "%s [%-*s] %3.0f%% of %s%c", label_.c_str(), kWidth, bar.c_str(), share * 100,
                whole_.c_str(), terminal_ && done < size_ ? '\r' : '\n');
  log_progress(line.data());
}

}  // namespace windlass
