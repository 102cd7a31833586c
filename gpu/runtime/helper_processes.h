// Shares jobs among copies of this program. A driver builds one program at a time in a process, whatever its threads.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace windlass::gpu {

// Starts `command` up to `count` times, deals out the jobs in order, and waits. Helpers only fill caches, so a job that
// is lost with its helper is no error: the caller does it again.
void run_in_helpers(const std::vector<std::string>& command, std::size_t count, std::span<const std::string> jobs);

// A helper's side. It returns once no job is left.
void take_jobs(const std::function<void(const std::string&)>& work);

}  // namespace windlass::gpu
