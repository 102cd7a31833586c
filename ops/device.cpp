#include "ops/device.h"

namespace windlass::cpu {
namespace {

constexpr std::int64_t kSystemPage = 4096;
constexpr std::int64_t kWeightAlignment = 128;

}  // namespace

std::shared_ptr<const Mapping> Device::allocate(std::size_t bytes, Mapping::Pages pages) {
  std::erase_if(allocations_, [](const auto& allocation) { return allocation.expired(); });
  auto mapping = std::make_shared<const Mapping>(bytes, pages);
  allocations_.push_back(mapping);
  return mapping;
}

std::shared_ptr<const Mapping> Device::state(const std::string& name, std::size_t bytes) {
  std::shared_ptr<const Mapping> mapping = states_[name].lock();
  if (!mapping) states_[name] = mapping = allocate(bytes);
  if (mapping->size() < bytes) {
    throw GraphError("State " + name + " has " + std::to_string(mapping->size()) + " bytes, but this program needs " +
                     std::to_string(bytes));
  }
  return mapping;
}

std::shared_ptr<const PackedWeight> Device::find_packed(const Weight& weight) const {
  for (const auto& entry : weights_) {
    if (auto packed = entry.lock(); packed && packed->weight() == weight) return packed;
  }
  return nullptr;
}

std::vector<std::shared_ptr<const PackedWeight>> Device::pack(std::span<const Weight> weights) {
  std::erase_if(weights_, [](const auto& entry) { return entry.expired(); });
  std::vector<std::shared_ptr<const PackedWeight>> all;
  std::vector<std::pair<std::shared_ptr<PackedWeight>, std::size_t>> fresh;
  std::size_t bytes = 0;
  for (const Weight& weight : weights) {
    if (!find_packed(weight)) {
      const auto packed = std::make_shared<PackedWeight>(weight, kernels.panel_width);
      weights_.push_back(packed);
      fresh.emplace_back(packed, bytes);
      bytes += round_up(packed->bytes(), kWeightAlignment);
    }
    all.push_back(find_packed(weight));
  }
  const std::shared_ptr<const Mapping> block = allocate(bytes, Mapping::Pages::huge);
  std::vector<std::pair<const PackedWeight*, std::int64_t>> batches;
  for (const auto& [packed, offset] : fresh) {
    packed->place({block, block->data() + offset});
    for (std::int64_t batch = 0; batch < packed->batch_count(); ++batch) batches.emplace_back(packed.get(), batch);
  }
  std::vector<std::vector<std::byte>> scratch(pool.size());
  pool.for_each(std::ssize(batches), [&](std::int64_t task, int thread) {
    batches[task].first->pack_batch(batches[task].second, scratch[thread]);
  });
  return all;
}

std::size_t Device::used() const {
  std::size_t bytes = shared_scratch_.size() + thread_scratch_.size() + cache_.size();
  for (const auto& allocation : allocations_) {
    if (const auto mapping = allocation.lock()) bytes += mapping->size();
  }
  return bytes;
}

void Device::reserve_shared_scratch(std::size_t bytes) {
  if (bytes > shared_scratch_.size()) shared_scratch_ = Mapping(bytes);
}

void Device::reserve_thread_scratch(std::size_t floats) {
  const std::size_t bytes = round_up(floats * sizeof(float), kSystemPage);
  if (bytes <= thread_scratch_bytes_) return;
  thread_scratch_ = Mapping(bytes * pool.size());
  thread_scratch_bytes_ = bytes;
}

void Device::allocate_cache(const CacheLayout& layout, std::int64_t blocks) {
  for (const CacheLayer& layer : layout.layers) check_head_size(layer.page.head_size);
  lane_bytes_ = blocks * layout.lane_block_bytes([](const PageShape& page) { return page.bytes(kPageTokens); });
  cache_ = Mapping(layout.lanes * lane_bytes_ + kReadSlack);
  cache_layout_ = layout;
}

std::byte* Device::cache_pages(const CacheLayer& layer) const {
  return cache_.data() + layer.lane * lane_bytes_ + layer.place * layer.page.bytes(kPageTokens);
}

PagePool Device::cache_layer(int index, std::int64_t channels) const {
  const CacheLayer& layer = cache_layout_.layer(index);
  if (channels != layer.page.kv_heads * layer.page.head_size) {
    throw GraphError("the KV cache has no layer " + std::to_string(index) + " of " + std::to_string(channels) +
                     " channels");
  }
  return {cache_pages(layer), layer.page.kv_heads, layer.page.head_size, layer.page.type};
}

}  // namespace windlass::cpu
