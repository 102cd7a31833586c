// What a back end offers: it compiles a whole graph into a program, and owns layouts, scratch and the KV cache.
// One thread at a time calls a back end and its programs, and it outlives them.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/cache.h"
#include "graph/graph.h"

namespace windlass {

struct NamedBytes {
  std::string_view name;
  Bytes bytes;
};

struct Run {
  Extents extents;
  // One for each Input of the graph; others are ignored. They need live only for the call.
  std::span<const NamedBytes> inputs;
  // A run may be cut into consecutive ranges of stages, with other programs running in between. Every call is given
  // the same extents and inputs.
  int first_stage = 0;
  int end_stage = std::numeric_limits<int>::max();
};

// Throws GraphError unless `inputs` has `name`, with exactly `size` bytes.
Bytes find_input(std::span<const NamedBytes> inputs, std::string_view name, std::size_t size);

class Program {
 public:
  virtual ~Program() = default;
  // Starts a run. All programs of a back end run in the order enqueued. Nodes with no elements are skipped.
  virtual void enqueue(const Run& run) = 0;
  // Waits for the oldest uncollected run and returns its host outputs, in the graph's order, valid until this
  // program's next enqueue or collect. Runs with host outputs must be collected, and at most `depth` may wait.
  // Others are never collected.
  virtual std::span<const Bytes> collect() = 0;
};

struct DeviceInfo {
  std::string name;     // as its maker calls it
  std::string kernels;  // the instruction set or tier in use
  int page_size = 16;   // tokens in a KV page
  int depth = 1;        // steps worth keeping in flight; above 1, enqueue returns before the work is done
  bool uses_host_memory = true;
  // Whether a product in the 16-bit type around its codes rounds each scale, and then each weight, to that type.
  bool rounds_codes = false;
};

struct MemoryInfo {
  std::size_t total = 0;  // the device's memory, or the limit set on this process
  std::size_t used = 0;   // weights, states, cache and scratch of this back end, at their bounds
  std::size_t largest_lane = std::numeric_limits<std::size_t>::max();  // of the cache
};

// What the device reached in a short measurement.
struct DeviceLimits {
  double bytes_per_second = 0;
  double flops_per_second = 0;
};

struct KernelTime {
  std::string name;
  std::int64_t launches = 0;
  double seconds = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& device() const = 0;
  virtual MemoryInfo memory() const = 0;
  // The precision it multiplies `weights` in when it is free to choose: that type, or a wider one.
  virtual DType precision_for(DType /*weights*/) const { return DType::f32; }
  // What it holds a weight of this encoding as: the same, or the nearest that it has kernels for.
  virtual Encoding holds_as(const Encoding& encoding) const { return encoding; }
  // Whether it runs this node, with these attributes, layouts and types (graph/repertoire.h).
  virtual bool supports(const Node& node) const = 0;

  // Plans memory at `bounds`, and reads and packs the weights. A State lives while a program names it. Throws
  // GraphError for a node that it does not support.
  virtual std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) = 0;
  // Replaces the KV cache. Programs compiled before or after use it from their next run.
  virtual void allocate_cache(const CacheLayout& layout, std::int64_t blocks) = 0;
  // Waits for everything enqueued.
  virtual void finish() = 0;

  virtual DeviceLimits measure_limits() { return {}; }
  // For memory that others use too, whose speed changes by the second: each call reads once, and returns bytes a
  // second.
  virtual std::function<double()> bandwidth_probe() { return {}; }
  // Calls `work`, which runs programs, and returns where the device's time went.
  virtual std::vector<KernelTime> profile(const std::function<void()>& work) {
    work();
    return {};
  }
};

// f16 weights always multiply in f16, so that every back end overflows alike; otherwise the back end chooses.
inline DType precision_on(const Backend& backend, DType weights) {
  return weights == DType::f16 ? DType::f16 : backend.precision_for(weights);
}

}  // namespace windlass
