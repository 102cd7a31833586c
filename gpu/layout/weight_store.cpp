#include "gpu/layout/weight_store.h"

#include <algorithm>

#include "gpu/runtime/host_buffer.h"
#include "gpu/runtime/parallel.h"

namespace windlass::gpu {
namespace {

// OpenCL leaves writes to one buffer from several queues undefined, so all copies share a queue. They are made large,
// so that the gaps between them matter little.
constexpr std::size_t kCopyBytes = 2 << 20;

// What one worker packs and sends at once.
struct PackingJob {
  std::shared_ptr<PackedWeight> of;
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::size_t bytes_each = 0;
};

}  // namespace

std::shared_ptr<const PackedWeight> WeightStore::claim(const Weight& weight, const RowOrder& order) {
  std::erase_if(weights_, [](const auto& entry) { return entry.expired(); });
  for (const auto& entry : weights_) {
    if (auto packed = entry.lock(); packed->weight == weight && packed->order == order) return packed;
  }
  const std::size_t bytes = order.tile_rows() * tile_row_bytes(weight);
  auto packed = std::make_shared<PackedWeight>(PackedWeight{weight, order, device_.allocate(bytes, weight.name())});
  weights_.push_back(packed);
  return packed;
}

void WeightStore::upload() {
  std::vector<PackingJob> jobs;
  std::size_t largest = 0;
  for (const auto& entry : weights_) {
    const auto packed = entry.lock();
    if (!packed || packed->uploaded) continue;
    const std::size_t bytes = tile_row_bytes(packed->weight);
    const std::int64_t rows = packed->order.tile_rows();
    const std::int64_t at_once = std::max<std::int64_t>(1, kCopyBytes / bytes);
    for (std::int64_t first = 0; first < rows; first += at_once) {
      jobs.push_back({packed, first, std::min(at_once, rows - first), bytes});
      largest = std::max(largest, jobs.back().count * bytes);
    }
  }

  std::vector<HostBuffer> staging;
  while (staging.size() < worker_count(jobs.size())) staging.emplace_back(device_).acquire(largest);
  parallel_for(jobs.size(), [&](std::size_t job, std::size_t worker) {
    const auto& [packed, first, count, bytes] = jobs[job];
    std::byte* to = staging[worker].acquire();
    for (std::int64_t i = 0; i < count; ++i) pack_tile_row(packed->weight, packed->order, first + i, to + i * bytes);
    staging[worker].send(count * bytes, packed->buffer.region() + first * bytes);
  });
  for (HostBuffer& buffer : staging) buffer.acquire();
  for (const PackingJob& job : jobs) job.of->uploaded = true;
}

}  // namespace windlass::gpu
