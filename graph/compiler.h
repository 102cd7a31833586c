// Turns a graph of primitives into the fused graph that a back end compiles.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace windlass {

struct PassOptions {
  std::vector<std::string> disabled;
  float activations_scale_factor = 8;
};

struct PassReport {
  std::string name;
  bool enabled = true;
  int rewrites = 0;
  std::map<std::string, int> declined;  // reason -> candidates
};

struct OptimisedGraph {
  Graph graph;
  std::vector<PassReport> passes;
};

// In running order. Every pass is optional.
std::vector<std::string> pass_names();

// Reads no weights. Throws GraphError for an unknown pass name.
OptimisedGraph optimise(const Graph& graph, const Backend& backend, const PassOptions& options = {});

}  // namespace windlass
