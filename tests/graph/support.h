#pragma once

#include <algorithm>
#include <functional>

#include "graph/compiler.h"
#include "graph/reference/reference_backend.h"

namespace windlass {

// The reference back end, but declining some nodes, or miscompiling graphs.
class AlteredBackend final : public Backend {
 public:
  std::function<bool(const Node&)> declines = [](const Node&) { return false; };
  std::function<Graph(const Graph&)> alter = [](const Graph& graph) { return graph; };

  const DeviceInfo& device() const override { return inner_->device(); }
  MemoryInfo memory() const override { return inner_->memory(); }
  bool supports(const Node& node) const override { return !declines(node); }
  void allocate_cache(const CacheShape& shape, std::int64_t pages) override { inner_->allocate_cache(shape, pages); }
  void finish() override {}
  std::unique_ptr<Program> compile(const Graph& graph, const Extents& bounds) override {
    const Graph altered = alter(graph);
    for (const NodePtr& node : altered.nodes()) {
      if (declines(*node)) throw GraphError("given a node that it declined");
    }
    return inner_->compile(altered, bounds);
  }

 private:
  std::unique_ptr<Backend> inner_ = make_reference_backend();
};

template <class O>
int count_of(const Graph& graph) {
  return static_cast<int>(
      std::ranges::count_if(graph.nodes(), [](const NodePtr& node) { return node->as<O>() != nullptr; }));
}

inline const PassReport& report_of(const OptimisedGraph& optimised, std::string_view pass) {
  return *std::ranges::find(optimised.passes, pass, &PassReport::name);
}

}  // namespace windlass
