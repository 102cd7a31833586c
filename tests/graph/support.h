#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "graph/compiler.h"
#include "graph/conformance/trial.h"
#include "graph/dump.h"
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
  void allocate_cache(const CacheLayout& layout, std::int64_t blocks) override {
    inner_->allocate_cache(layout, blocks);
  }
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

// Builds graphs over random inputs, optimises them, and checks that they still compute the same.
class PassTest : public testing::Test {
 protected:
  OptimisedGraph optimised(const std::vector<Value>& values, const PassOptions& options = {},
                           DType precision = DType::f32) {
    std::vector<Output> outputs;
    outputs.reserve(values.size());
    for (const Value& value : values) outputs.push_back({"output " + std::to_string(outputs.size()), value});
    OptimisedGraph result = optimise(Graph("test", outputs), backend, options);
    const auto before = trial.run(outputs).second;
    const auto after = trial.run({result.graph.outputs().begin(), result.graph.outputs().end()}).first;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const DType type = values[i].dtype();
      EXPECT_EQ(result.graph.outputs()[i].value.type(), values[i].type());
      const double tolerance = std::max(conformance::tolerance_of(type), conformance::tolerance_of(precision));
      EXPECT_LE(conformance::relative_error(after[i], before[i], type, tolerance), 1) << to_text(result.graph);
    }
    return result;
  }

  AlteredBackend backend;
  conformance::Trial trial{backend};
  Dim tokens = trial.size(Symbol::tokens, 5);
};

}  // namespace windlass
