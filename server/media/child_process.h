// A program run on given bytes, within bounds of time and memory.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "server/media/descriptor.h"

namespace windlass {

class ChildProcess {
 public:
  class TimedOut : public std::exception {};

  struct Bounds {
    std::chrono::steady_clock::time_point deadline;
    std::size_t memory_bytes = 0;
    std::function<void()> check_wanted;  // called while reading; it throws to give up
  };

  // Its standard input is a seekable file holding `input`. Throws std::system_error if it cannot start.
  ChildProcess(std::vector<std::string> arguments, std::string_view input, Bounds bounds);
  // Kills it if it is still running.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Fills `bytes` from its output. False if the output ends first.
  bool read(std::span<std::byte> bytes);
  // Without its line feed.
  std::optional<std::string> read_line();
  // Call once the output has ended. Its exit code, or nothing if a signal ended it.
  std::optional<int> wait();
  // The start of what it wrote to stderr.
  std::string complaints() const;

 private:
  std::size_t read_some(std::span<std::byte> bytes);

  Descriptor output_;
  Descriptor errors_;
  pid_t pid_ = 0;
  Bounds bounds_;
  std::string read_ahead_;
};

}  // namespace windlass
