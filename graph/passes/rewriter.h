// Rebuilds a graph value by value, letting a rule replace each.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "graph/compiler.h"

namespace windlass::passes {

class Rewriter {
 public:
  // Given a value whose inputs are already rewritten, returns its replacement, of the same type, or an absent value.
  using Rule = std::function<Value(const Value&)>;

  Rewriter(const Backend& backend, const PassOptions& options, PassReport& report)
      : backend_(backend), options_(options), report_(report) {}

  Graph apply(const Graph& graph, Rule rule);

  // The rest is for rules.
  const PassOptions& options() const { return options_; }
  // The value that the rule was called for, as it is in the graph given to apply().
  const Value& original() const { return original_; }
  Value rewritten(const Value& original);
  // Whether a rewritten value has more than one reader, or is an output too.
  bool is_shared(const Value& value) const;
  // The value under any Reshapes that have one reader.
  Value under_private_reshapes(Value value) const;

  // Counts one rewrite.
  Value accept(Value replacement);
  // Records why a candidate stays as it is, and returns an absent value.
  Value decline(const std::string& reason);
  // Declines if the back end does not run the fused value's node.
  bool supported(const Value& fused);
  Value accept_if_supported(Value fused) { return supported(fused) ? accept(std::move(fused)) : Value{}; }

 private:
  void rewrite(const NodePtr& node);

  const Backend& backend_;
  const PassOptions& options_;
  PassReport& report_;
  const Graph* graph_ = nullptr;
  Rule rule_;
  Value original_;
  std::map<Value, Value> rewritten_;
  std::map<Value, std::size_t> readers_;
};

// A Reshape, but none of a Reshape and none that changes nothing.
Value reshaped(const Value& value, const Shape& shape);
// The value of a Constant of one element.
std::optional<float> scalar_of(const Value& value);

}  // namespace windlass::passes
