// How a node becomes launches: it is planned once, into a step, and each run then records that step.
#pragma once

#include <functional>

#include "gpu/layout/kv_cache.h"
#include "gpu/runtime/launches.h"
#include "gpu/steps/attention_tiles.h"
#include "graph/graph.h"

namespace windlass::gpu {

class Chain;
class RowOrder;

// What a node may ask for while its program is compiled.
class Planner {
 public:
  virtual ~Planner() = default;

  virtual Device& device() = 0;
  virtual const Extents& bounds() const = 0;
  // It may be empty, or be replaced later. Kernels are chosen for it.
  virtual const KvCache& cache() const = 0;
  // Whether `value` is held as a product's operand (tiled_index in common.cl) rather than densely. Only the output of
  // a Linear, an ExpertLinear or a mixer can be; a mixer's only if a row is a multiple of 64 elements.
  virtual bool is_tiled(const Value& value) const = 0;
  // Makes Recorder::scratch() at least this large.
  virtual void reserve_scratch(std::size_t bytes) = 0;
  // Lets this step pass this many bytes to Recorder::upload() in each run.
  virtual void reserve_upload(std::size_t bytes) = 0;
  // A copy of `bytes` that lives as long as the program.
  virtual Region constant(Bytes bytes) = 0;
  Region floats(const std::vector<float>& values) { return constant(std::as_bytes(std::span(values))); }
  virtual Region weight(const Weight& weight, const RowOrder& order) = 0;
  virtual Chain& chain() = 0;
};

// By the values that list the sequences, their pages and their key ends, and by shape.
using KnownTiles = std::map<std::tuple<Value, Value, Value, TileShape>, PagedTiles>;

// What a step sees of one run.
class Recorder {
 public:
  virtual ~Recorder() = default;

  virtual Device& device() = 0;
  virtual const Extents& extents() const = 0;
  virtual const KvCache& cache() const = 0;
  // Where a value lies, aligned to 256 bytes. An absent value or an order edge gives an absent region.
  virtual Region region(const Value& value) = 0;
  // The host's copy of a value that is an Input, or a Reshape of one; otherwise empty.
  virtual Bytes host_bytes(const Value& value) const = 0;
  // Sends `bytes` along with this run's inputs, at no further cost in transfers. Equal bytes are sent once.
  virtual Region upload(Bytes bytes) = 0;
  // The same for bytes that a kernel changes, which therefore are never shared.
  virtual Region upload_writable(std::vector<std::byte> bytes) = 0;
  // Shared by all steps: it holds nothing from one to the next.
  virtual Region scratch() const = 0;
  // kCounters 32-bit words, shared by all steps. They are zero before a step, which must leave them so.
  virtual Region counters() const = 0;
  static constexpr std::size_t kCounters = 65536;

  // The tiles that this run's layers have cut so far.
  virtual KnownTiles& attention_tiles() = 0;

  // Phases added here run in order with launches.
  virtual Chain& chain() = 0;

  template <class... Arguments>
  void launch(Kernel& kernel, Grid grid, const Arguments&... arguments) {
    launches().add(kernel, grid, arguments...);
  }
  virtual Launches& launches() = 0;
};

// It is not called for a run in which the node has no elements. The node outlives it.
using Step = std::function<void(Recorder&)>;

// Empty for a node that needs no work.
Step plan_step(Planner& planner, const NodePtr& node);

Step plan_linear(Planner& planner, const NodePtr& node);
Step plan_route(Planner& planner, const NodePtr& node);
Step plan_expert_linear(Planner& planner, const NodePtr& node);
Step plan_expert_sum(Planner& planner, const NodePtr& node);
Step plan_norm(Planner& planner, const NodePtr& node);
Step plan_paged_attention(Planner& planner, const NodePtr& node);
Step plan_segment_attention(Planner& planner, const NodePtr& node);
Step plan_gated_delta(Planner& planner, const NodePtr& node);
Step plan_sample(Planner& planner, const NodePtr& node);
Step plan_set_history(Planner& planner, const NodePtr& node);

}  // namespace windlass::gpu
