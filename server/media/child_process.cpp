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

constexpr int kCheckMilliseconds = 100;

template <class Result>
Result checked(Result result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> arguments, std::string_view input, Bounds bounds)
    : errors_{checked(memfd_create("errors", MFD_CLOEXEC))}, bounds_(std::move(bounds)) {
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

  const rlimit memory{bounds_.memory_bytes, bounds_.memory_bytes};
  prlimit(pid_, RLIMIT_DATA, &memory, nullptr);
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::size_t ChildProcess::read_some(std::span<std::byte> bytes) {
  pollfd readable{output_.number, POLLIN, 0};
  do {
    bounds_.check_wanted();
    if (std::chrono::steady_clock::now() >= bounds_.deadline) throw TimedOut();
  } while (poll(&readable, 1, kCheckMilliseconds) <= 0);
  return checked(::read(output_.number, bytes.data(), bytes.size()));
}

bool ChildProcess::read(std::span<std::byte> bytes) {
  std::size_t count = read_ahead_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
  read_ahead_.erase(0, count);
  for (bytes = bytes.subspan(count); !bytes.empty(); bytes = bytes.subspan(count)) {
    count = read_some(bytes);
    if (count == 0) return false;
  }
  return true;
}

std::optional<std::string> ChildProcess::read_line() {
  while (read_ahead_.find('\n') == std::string::npos) {
    std::array<char, 4096> more{};
    const std::size_t count = read_some(std::as_writable_bytes(std::span(more)));
    if (count == 0) return std::nullopt;
    read_ahead_.append(more.data(), count);
  }
  std::string line = read_ahead_.substr(0, read_ahead_.find('\n'));
  read_ahead_.erase(0, line.size() + 1);
  return line;
}

std::optional<int> ChildProcess::wait() {
  int status = 0;
  checked(waitpid(std::exchange(pid_, 0), &status, 0));
  return WIFEXITED(status) ? std::optional(WEXITSTATUS(status)) : std::nullopt;
}

std::string ChildProcess::complaints() const {
  std::string text(400, '\0');
  text.resize(checked(pread(errors_.number, text.data(), text.size(), 0)));
  return text;
}

}  // namespace windlass
