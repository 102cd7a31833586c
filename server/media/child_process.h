// A program run on given bytes, within bounds of time and memory.
#pragma once

#include <sys/types.h>

#include <chrono>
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

  // Its standard input is a seekable file holding `input`. Throws std::system_error if it cannot start.
  ChildProcess(std::vector<std::string> arguments, std::string_view input, std::chrono::seconds time,
               std::size_t memory_bytes);
  // Kills it if it is still running.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Fills `bytes` from its output. False if the output ends first.
  bool read(std::span<std::byte> bytes);
  // Call once the output has ended.
  bool succeeded();
  // The start of what it wrote to stderr.
  std::string complaints() const;

 private:
  Descriptor output_;
  Descriptor errors_;
  pid_t pid_ = 0;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace windlass
