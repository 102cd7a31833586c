// Start-up work spread over the host's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace windlass::gpu {

std::size_t worker_count(std::size_t jobs);

// Calls work(job, worker) for each job, on worker_count(jobs) threads. The first exception stops the rest, and is
// rethrown.
void parallel_for(std::size_t jobs, const std::function<void(std::size_t, std::size_t)>& work);

}  // namespace windlass::gpu
