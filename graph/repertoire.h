// The ops and attributes that a back end runs. Whatever it does not list it declines, so that a new op, attribute or
// operand cannot be ignored.
#pragma once

#include <limits>
#include <map>
#include <set>
#include <string>

#include "graph/backend.h"

namespace windlass {

class Repertoire {
 public:
  static constexpr int kAnyNumber = std::numeric_limits<int>::max();

  struct Entry {
    std::string_view op;
    int operands = 0;  // how many of a node's inputs it reads; any after these must be absent
    // What may differ from its default, between spaces, as settings_of (graph/attributes.h) spells it. "kind=a|b"
    // allows those values of an enumeration, and a bare name any value.
    std::string_view attributes{};
  };

  Repertoire(std::initializer_list<Entry> entries);

  bool covers(const Node& node) const { return first_unlisted(node).empty(); }
  // Throws GraphError, naming the op and the attribute, unless every node is listed and `backend` supports it.
  void require(const Graph& graph, const Backend& backend) const;

 private:
  struct Listed {
    int operands = 0;
    std::set<std::string> settings;
  };

  // "Linear with sections.cache", or nothing.
  std::string first_unlisted(const Node& node) const;

  std::map<std::string_view, Listed> ops_;
};

}  // namespace windlass
