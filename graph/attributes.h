// An op's attributes as plain data. Dumps and node equality both read this, and nothing else.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace windlass {

struct Attribute {
  using List = std::vector<Attribute>;  // named members, or unnamed items

  std::string_view name;
  std::variant<std::monostate, bool, std::int64_t, float, std::string, Weight, List> value;

  bool operator==(const Attribute& other) const;
};

Attribute::List attributes_of(const Op& operation);
// The attributes that differ from their defaults, by path: "norm", "norm.gain", "sections.rotated". An enumeration
// has its value too: "norm.kind=layer".
std::vector<std::string> settings_of(const Op& operation);

// The attributes of a Linear, or the product of an ExpertLinear. Otherwise null.
const op::Linear* product_of(const Node& node);

// Whether two nodes compute the same: one op, with equal attributes, inputs and output types.
bool operator==(const Node& a, const Node& b);

}  // namespace windlass
