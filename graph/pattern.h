// Patterns over values, written in the vocabulary of graph/build.h:
//
//   Value x, table;
//   if (matches(value, any(x) + -any(x) * any(table))) ...
//
// Matching backtracks, and Add and Multiply match in either operand order. A pattern holds references to the values
// it binds. It does not care who else reads a value: shared intermediates stay in the graph for their other readers.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace windlass::pattern {

using Rest = std::function<bool()>;

// Returns whether the value matches with bindings under which `rest` holds too.
struct Pattern {
  std::function<bool(const Value&, const Rest& rest)> match;
};

// Anything; but the same thing wherever `slot` is named. The slot must start out absent.
Pattern any(Value& slot);
// As any(), for a value that also matches `inner`.
Pattern named(Value& slot, Pattern inner);

// A node whose op is called `name` and whose first inputs match.
Pattern node(std::string_view name, std::vector<Pattern> inputs);

template <class O, class... Patterns>
Pattern is(Patterns... inputs) {
  return node(O::kName, {std::move(inputs)...});
}

Pattern either(Pattern first, Pattern second);
Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
inline Pattern operator-(Pattern x) { return is<op::Negate>(std::move(x)); }

// Tries each way to match until `accept` takes one, whose bindings then stay.
inline bool matches(const Value& value, const Pattern& pattern, const Rest& accept = [] { return true; }) {
  return pattern.match(value, accept);
}

}  // namespace windlass::pattern
