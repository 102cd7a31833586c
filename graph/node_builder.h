// What the functions of graph/build.h share: checking operands, and making the node.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace windlass {

class NodeBuilder {
 public:
  NodeBuilder(Op operation, std::vector<Value> inputs) : node_{std::move(operation), std::move(inputs), {}} {}

  template <class O>
  O& attributes() {
    return std::get<O>(node_.op);
  }

  // Throws GraphError, naming the op and its operands' types.
  void require(bool holds, std::string_view expectation) const {
    if (holds) return;
    std::string operands;
    for (const Value& input : node_.inputs) {
      if (input) operands += (operands.empty() ? "" : ", ") + to_string(input.type());
    }
    throw GraphError(std::string(name_of(node_.op)) + "(" + operands + "): expected " + std::string(expectation));
  }

  void require_type(const Value& value, const TensorType& type, std::string_view role) const {
    require(value && value.type() == type, std::string(role) + " as " + to_string(type));
  }

  void require_width(const op::Norm& norm, std::int64_t width) const {
    const auto fits = [&](const Weight& weight) { return weight.rows() == width && weight.columns() == 1; };
    require(fits(norm.gain) && (!norm.shift || fits(norm.shift)), "floats as wide as " + norm.gain.name());
  }

  void require_epilogue(const op::Linear& linear) const {
    require(!linear.bias || (linear.bias.rows() == linear.weight.rows() && linear.bias.columns() == 1),
            "a bias for each row of " + linear.weight.name());
    require(linear.gate_limit == 0 || (linear.gated && linear.gate_limit > 0), "a gate for its positive limit");
  }

  void require_residual(const Value& residual, const Shape& output) const {
    require(!residual || (is_float(residual.dtype()) && residual.shape() == output),
            "a residual of the output's shape");
  }

  // Counts a negative axis from the end.
  int axis(int axis, int rank) const {
    require(axis >= -rank && axis < rank, "an axis within the rank");
    return axis < 0 ? axis + rank : axis;
  }

  std::vector<Value> values(std::vector<TensorType> types) {
    for (const TensorType& type : types) require(type.rank() <= kMaxRank, "a rank of at most 6");
    node_.outputs = std::move(types);
    const auto node = std::make_shared<const Node>(std::move(node_));
    std::vector<Value> values;
    values.reserve(node->outputs.size());
    for (int index = 0; index < std::ssize(node->outputs); ++index) values.push_back({node, index});
    return values;
  }

  Value value(TensorType type) { return values({std::move(type)}).front(); }

 private:
  Node node_;
};

inline bool is_floats(const Value& x, int rank) { return x && is_float(x.dtype()) && x.type().rank() == rank; }

// Whether `from` stretches to `to` as NumPy broadcasts.
inline bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](const Dim& a, const Dim& b) { return a == b || a == Dim{1}; });
}

}  // namespace windlass
