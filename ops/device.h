// What a back end's programs share: kernels, threads, weights, states, scratch and the KV cache.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "ops/mapping.h"
#include "ops/packed_weight.h"
#include "ops/page_pool.h"
#include "ops/thread_pool.h"

namespace windlass::cpu {

class Device {
 public:
  Device(const Kernels& kernels, int threads) : kernels(kernels), pool(threads) {}

  const Kernels& kernels;
  ThreadPool pool;
  std::map<std::string, KernelTime>* times = nullptr;  // set while profiling

  // Memory that counts towards `used` while it lives.
  std::shared_ptr<const Mapping> allocate(std::size_t bytes, Mapping::Pages pages = Mapping::Pages::small);
  std::shared_ptr<const Mapping> state(const std::string& name, std::size_t bytes);
  // Packs those not packed yet, side by side in this order, and returns them all.
  std::vector<std::shared_ptr<const PackedWeight>> pack(std::span<const Weight> weights);
  // Null unless a program holds it.
  std::shared_ptr<const PackedWeight> find_packed(const Weight& weight) const;
  std::size_t used() const;

  // Scratch holds nothing between kernels, so programs reserve it while compiling and all share it.
  void reserve_shared_scratch(std::size_t bytes);
  void reserve_thread_scratch(std::size_t floats);
  std::byte* shared_scratch() const { return shared_scratch_.data(); }
  float* thread_scratch(int thread) const {
    return reinterpret_cast<float*>(thread_scratch_.data() + thread * thread_scratch_bytes_);
  }

  void allocate_cache(const CacheLayout& layout, std::int64_t blocks);
  const CacheLayout& cache_layout() const { return cache_layout_; }
  // Where the layer's page 0 begins.
  std::byte* cache_pages(const CacheLayer& layer) const;
  // Throws unless the cache has this layer, with `channels` values a token.
  PagePool cache_layer(int index, std::int64_t channels) const;

 private:
  std::vector<std::weak_ptr<const Mapping>> allocations_;
  std::map<std::string, std::weak_ptr<const Mapping>> states_;
  std::vector<std::weak_ptr<const PackedWeight>> weights_;
  Mapping shared_scratch_;
  Mapping thread_scratch_;
  std::size_t thread_scratch_bytes_ = 0;
  Mapping cache_;
  CacheLayout cache_layout_;
  std::size_t lane_bytes_ = 0;
};

}  // namespace windlass::cpu
