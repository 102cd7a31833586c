#include "gpu/weight_store.h"

#include "gpu/runtime/host_buffer.h"
#include "gpu/runtime/parallel.h"

namespace windlass::gpu {
namespace {

struct TileRow {
  std::shared_ptr<PackedWeight> of;
  std::int64_t index = 0;
  std::size_t bytes = 0;
};

}  // namespace

std::shared_ptr<const PackedWeight> WeightStore::claim(const Weight& weight, const RowOrder& order) {
  std::erase_if(weights_, [](const auto& entry) { return entry.expired(); });
  for (const auto& entry : weights_) {
    if (auto packed = entry.lock(); packed->weight == weight && packed->order == order) return packed;
  }
  const std::size_t bytes = order.rows() / kTileRows * tile_row_bytes(weight);
  auto packed = std::make_shared<PackedWeight>(PackedWeight{weight, order, device_.allocate(bytes, weight.name())});
  weights_.push_back(packed);
  return packed;
}

void WeightStore::upload() {
  std::vector<TileRow> jobs;
  std::size_t largest = 0;
  for (const auto& entry : weights_) {
    const auto packed = entry.lock();
    if (!packed || packed->uploaded) continue;
    const std::size_t bytes = tile_row_bytes(packed->weight);
    for (std::int64_t row = 0; row < packed->order.rows() / kTileRows; ++row) jobs.push_back({packed, row, bytes});
    largest = std::max(largest, bytes);
  }

  std::vector<HostBuffer> staging;
  while (staging.size() < worker_count(jobs.size())) staging.emplace_back(device_, HostBuffer::Order::independent);
  parallel_for(jobs.size(), [&](std::size_t job, std::size_t worker) {
    const auto& [packed, index, bytes] = jobs[job];
    pack_tile_row(packed->weight, packed->order, index, staging[worker].acquire(largest));
    staging[worker].send(bytes, packed->buffer.region() + index * bytes);
  });
  for (HostBuffer& buffer : staging) buffer.acquire();
  for (const TileRow& job : jobs) job.of->uploaded = true;
}

}  // namespace windlass::gpu
