#include "server/media/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include <utility>

namespace windlass {
namespace {

template <class Result>
Result checked(Result result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> arguments, std::string_view input, std::chrono::seconds time,
                           std::size_t memory_bytes)
    : errors_{checked(memfd_create("errors", MFD_CLOEXEC))}, deadline_(std::chrono::steady_clock::now() + time) {
  const Descriptor file{checked(memfd_create("input", MFD_CLOEXEC))};
  while (!input.empty()) input.remove_prefix(checked(write(file.number, input.data(), input.size())));
  lseek(file.number, 0, SEEK_SET);
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC));
  output_.number = ends[0];
  const Descriptor writing_end{ends[1]};

  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& argument) { return argument.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file.number, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, writing_end.number, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.number, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // clients' sockets
  const int error = posix_spawnp(&pid_, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category());

  const rlimit memory{memory_bytes, memory_bytes};
  prlimit(pid_, RLIMIT_DATA, &memory, nullptr);
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool ChildProcess::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    pollfd readable{output_.number, POLLIN, 0};
    if (left.count() <= 0) throw TimedOut();
    if (poll(&readable, 1, static_cast<int>(left.count())) <= 0) continue;
    const ssize_t count = checked(::read(output_.number, bytes.data(), bytes.size()));
    if (count == 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

bool ChildProcess::succeeded() {
  int status = 0;
  return waitpid(std::exchange(pid_, 0), &status, 0) > 0 && status == 0;
}

std::string ChildProcess::complaints() const {
  std::string text(400, '\0');
  text.resize(checked(pread(errors_.number, text.data(), text.size(), 0)));
  return text;
}

}  // namespace windlass
