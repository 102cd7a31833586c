// Immutable nodes, the values they produce, and a graph: the nodes that some outputs need, in running order.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "graph/op.h"
#include "graph/shape.h"

namespace windlass {

// A graph that cannot be built or compiled. The message names the op and the sizes.
class GraphError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Node;
using NodePtr = std::shared_ptr<const Node>;

// One output of a node. A default-constructed value is absent.
struct Value {
  NodePtr node;
  int index = 0;

  explicit operator bool() const { return node != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  auto operator<=>(const Value&) const = default;
};

struct Node {
  Op op;
  std::vector<Value> inputs;
  std::vector<TensorType> outputs;

  template <class O>
  const O* as() const {
    return std::get_if<O>(&op);
  }
};

inline const TensorType& Value::type() const { return node->outputs[static_cast<std::size_t>(index)]; }

// The value under any Reshapes.
Value unreshaped(Value value);

struct Output {
  enum class Kind : std::uint8_t {
    host,    // returned by Program::collect
    state,   // computed straight into the State of this name
    effect,  // an order edge: the write is the result
  };
  std::string name;
  Value value;
  Kind kind = Kind::host;
};

class Graph {
 public:
  Graph(std::string name, std::vector<Output> outputs);

  const std::string& name() const { return name_; }
  std::span<const NodePtr> nodes() const { return nodes_; }
  std::span<const Output> outputs() const { return outputs_; }
  // The nodes that read `value`, in running order, once for each use.
  std::span<const NodePtr> users(const Value& value) const;
  bool is_output(const Value& value) const;

  // A program can pause between stages. Each attention node ends one, so a stage is about a layer of work.
  int stage_count() const { return static_cast<int>(stage_begins_.size()) - 1; }
  // The index in nodes() at which a stage begins; stage_count() gives the end.
  std::size_t stage_begin(int stage) const { return stage_begins_[static_cast<std::size_t>(stage)]; }

 private:
  std::string name_;
  std::vector<Output> outputs_;
  std::vector<NodePtr> nodes_;
  std::map<Value, std::vector<NodePtr>> users_;
  std::vector<std::size_t> stage_begins_;
};

}  // namespace windlass
