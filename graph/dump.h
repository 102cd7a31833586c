// A graph, for people to read.
#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace windlass {

// Names each value %N after its node's place in the graph, or %N.K for one of several outputs.
class ValueNames {
 public:
  explicit ValueNames(const Graph& graph);
  std::string operator()(const Value& value) const;

 private:
  std::map<const Node*, std::size_t> places_;
};

// One line a node, with every attribute. Long lists are cut short.
std::string to_text(const Graph& graph);

// A Graphviz cluster of the first layer and what leads to it. Layers are told apart by the number in their weights'
// names.
std::string first_layer_to_dot(const Graph& graph);

}  // namespace windlass
