#include "gpu/runtime/helper_processes.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <thread>

namespace windlass::gpu {
namespace {

constexpr std::size_t kLongestJob = 16384;

// Opening a device takes its driver a tenth of a second or more, for one process at a time. Helpers that all ask at
// once are all served last, so they start apart, and those with the first and longest jobs get to work early.
constexpr std::chrono::milliseconds kBetweenStarts{120};

std::optional<pid_t> start(std::vector<std::string> command, int input) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, output, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  pid_t helper = 0;
  const bool started = posix_spawn(&helper, arguments[0], &files, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&files);
  return started ? std::optional(helper) : std::nullopt;
}

}  // namespace

// All helpers read one socket, which gives each message whole to whoever asks first.
void run_in_helpers(const std::vector<std::string>& command, std::size_t count, std::span<const std::string> jobs) {
  std::array<int, 2> ends{};
  if (count == 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  std::jthread dealer([&] {
    for (const std::string& job : jobs) send(ends[1], job.data(), job.size(), MSG_NOSIGNAL);
    shutdown(ends[1], SHUT_WR);
  });
  std::vector<pid_t> helpers;
  while (helpers.size() < std::min(count, jobs.size())) {
    if (!helpers.empty()) std::this_thread::sleep_for(kBetweenStarts);
    const auto helper = start(command, ends[0]);
    if (!helper) break;
    helpers.push_back(*helper);
  }
  close(ends[0]);
  dealer.join();
  close(ends[1]);
  for (const pid_t helper : helpers) waitpid(helper, nullptr, 0);
}

void take_jobs(const std::function<void(const std::string&)>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::string job(kLongestJob, 0);
  for (ssize_t size = 0; (size = recv(STDIN_FILENO, job.data(), job.size(), 0)) > 0;) work(job.substr(0, size));
}

}  // namespace windlass::gpu
