// A compiled graph: its steps, and the device memory of its values.
#pragma once

#include <set>

#include "gpu/program/resources.h"
#include "gpu/steps/chain.h"
#include "graph/memory_plan.h"

namespace windlass::gpu {

class ProgramPlan final : public Planner {
 public:
  // Every region is aligned to this.
  static constexpr std::int64_t kAlignment = 256;

  // Allocates everything. Weights are claimed, but not yet uploaded.
  ProgramPlan(Resources& resources, Graph graph, const Extents& bounds);

  Device& device() override { return resources_.device; }
  const KvCache& cache() const override { return resources_.cache; }
  const Extents& bounds() const override { return bounds_; }
  bool is_tiled(const Value& value) const override { return tiled_.contains(value); }
  void reserve_scratch(std::size_t bytes) override { scratch_bytes_ = std::max(scratch_bytes_, bytes); }
  void reserve_upload(std::size_t bytes) override { upload_bytes_ += round_up(bytes, kAlignment); }
  Region constant(Bytes bytes) override;
  Region weight(const Weight& weight, const RowOrder& order) override;
  Chain& chain() override { return chain_; }

  const Graph& graph() const { return graph_; }
  const Step& step(std::size_t node) const { return steps_[node]; }
  // The Input whose bytes `value` has, if any. Such a value has a new region in each run.
  const Node* input_behind(const Value& value) const;
  Region fixed_region(const Value& value) const;
  Region scratch() const { return scratch_.region(); }
  const Buffer& uploads() const { return uploads_; }

 private:
  Region state(const std::string& name, std::size_t bytes);
  void place_values();

  Resources& resources_;
  Graph graph_;
  Extents bounds_;
  std::set<Value> tiled_;
  MemoryPlan memory_;
  Chain chain_;
  std::vector<Step> steps_;
  std::map<Value, Region> regions_;  // by owner

  std::size_t scratch_bytes_ = 0;
  std::size_t upload_bytes_ = 0;
  Buffer arena_;
  Buffer scratch_;
  Buffer uploads_;
  std::vector<Buffer> constants_;
  std::size_t constants_used_ = 0;  // of the last buffer
  std::vector<std::shared_ptr<const State>> states_;
  std::vector<std::shared_ptr<const PackedWeight>> weights_;
};

}  // namespace windlass::gpu
