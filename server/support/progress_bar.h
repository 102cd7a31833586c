// Redrawn in place on a terminal; a line every few seconds in a log.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace windlass {

class ProgressBar {
 public:
  // `whole` is the size in words, such as "12 MB". A bar of size 0 shows nothing.
  ProgressBar(std::string label, std::uintmax_t size, std::string whole);

  void show(std::uintmax_t done);

 private:
  std::string label_;
  std::uintmax_t size_;
  std::string whole_;
  bool terminal_;
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace windlass
