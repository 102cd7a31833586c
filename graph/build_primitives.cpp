// Sources, arithmetic and data movement.
#include <algorithm>
#include <numeric>

#include "graph/build.h"
#include "graph/node_builder.h"

namespace windlass {
namespace {

bool is_numeric(const Value& x) { return is_float(x.dtype()) || x.dtype() == DType::u8; }

// The product of some dimensions, if it is one: at most one of them may be symbolic.
std::optional<Dim> product_of(std::span<const Dim> dims) {
  Dim product;
  for (const Dim& dim : dims) {
    product.factor *= dim.factor;
    if (dim.is_constant()) continue;
    if (!product.is_constant()) return {};
    product.symbol = dim.symbol;
  }
  return product;
}

bool same_element_count(const Shape& a, const Shape& b) {
  const auto factors = [](const Shape& shape) {
    std::pair<std::int64_t, std::array<int, kSymbolCount>> product{1, {}};
    for (const Dim& dim : shape) {
      product.first *= dim.factor;
      if (!dim.is_constant()) ++product.second[static_cast<std::size_t>(dim.symbol)];
    }
    return product;
  };
  return factors(a) == factors(b);
}

Value binary(Op operation, const Value& a, const Value& b, std::optional<DType> type) {
  NodeBuilder node(std::move(operation), {a, b});
  node.require(is_numeric(a) && is_numeric(b), "floats or bytes");
  const auto& [shorter, longer] =
      std::minmax(a.shape(), b.shape(), [](auto& x, auto& y) { return x.size() < y.size(); });
  Shape shape = longer;
  std::transform(shorter.rbegin(), shorter.rend(), shape.rbegin(), shape.rbegin(),
                 [](const Dim& x, const Dim& y) { return y == Dim{1} ? x : y; });
  node.require(broadcasts_to(shorter, shape), "shapes that broadcast");
  const DType natural = a.dtype() == b.dtype() && is_float(a.dtype()) ? a.dtype() : DType::f32;
  return node.value({type.value_or(natural), std::move(shape)});
}

Value unary(Op operation, const Value& x) {
  NodeBuilder node(std::move(operation), {x});
  node.require(is_float(x.dtype()), "floats");
  return node.value(x.type());
}

TensorType with_size(TensorType type, int axis, Dim size) {
  type.shape[axis] = size;
  return type;
}

// Normalises the axis of an op that cuts or joins along it.
template <class O>
int axis_of(NodeBuilder& node, const Value& x) {
  int& axis = node.attributes<O>().axis;
  axis = node.axis(axis, x.type().rank());
  node.require(x.shape()[axis].is_constant(), "a constant axis");
  return axis;
}

}  // namespace

Value input(std::string name, TensorType type) {
  return NodeBuilder(op::Input{std::move(name)}, {}).value(std::move(type));
}

Value state(std::string name, TensorType type) {
  return NodeBuilder(op::State{std::move(name)}, {}).value(std::move(type));
}

Value parameter(Weight weight) {
  Shape shape{weight.rows()};
  if (weight.columns() != 1) shape.emplace_back(weight.columns());
  return NodeBuilder(op::Parameter{std::move(weight)}, {}).value({DType::f32, std::move(shape)});
}

Value constant(std::vector<float> values, Shape shape, DType type) {
  const Dim count{std::ssize(values)};
  NodeBuilder node(op::Constant{std::move(values)}, {});
  node.require(product_of(shape) == count, "one value for each element of " + to_string(shape));
  return node.value({type, std::move(shape)});
}

Value scalar(float value, DType type) { return constant({value}, {}, type); }

Value add(const Value& a, const Value& b, std::optional<DType> type) { return binary(op::Add{}, a, b, type); }

Value multiply(const Value& a, const Value& b, std::optional<DType> type) { return binary(op::Multiply{}, a, b, type); }

Value negate(const Value& x) { return unary(op::Negate{}, x); }

Value activate(const Value& x, Activation function) { return unary(op::Activate{function}, x); }

Value clamp(const Value& x, op::Clamp bounds) {
  NodeBuilder node(bounds, {x});
  node.require(is_float(x.dtype()) && bounds.low <= bounds.high, "floats, and bounds in order");
  return node.value(x.type());
}

Value convert(const Value& x, DType type) {
  NodeBuilder node(op::Convert{}, {x});
  node.require(is_numeric(x) && is_float(type), "floats or bytes, and a float type");
  return node.value({type, x.shape()});
}

Value with_type(const Value& x, DType type) {
  Node node = *x.node;
  node.outputs[x.index].dtype = type;
  return {std::make_shared<const Node>(std::move(node)), x.index};
}

Value reshape(const Value& x, Shape shape) {
  NodeBuilder node(op::Reshape{}, {x});
  node.require(same_element_count(x.shape(), shape), "as many elements as " + to_string(shape));
  return node.value({x.dtype(), std::move(shape)});
}

Value unsqueeze(const Value& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + NodeBuilder(op::Reshape{}, {x}).axis(axis, x.type().rank() + 1), Dim{1});
  return reshape(x, std::move(shape));
}

Value flatten(const Value& x, int axis) {
  const NodeBuilder check(op::Reshape{}, {x});
  const int first = check.axis(axis, x.type().rank());
  const auto joined = product_of(std::span(x.shape()).subspan(first));
  check.require(joined.has_value(), "at most one symbol among the joined axes");
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.push_back(*joined);
  return reshape(x, std::move(shape));
}

Value split_heads(const Value& x, std::int64_t head_size) {
  Shape shape = x.shape();
  shape.back() = x.type().width() / head_size;
  shape.emplace_back(head_size);
  return reshape(x, std::move(shape));
}

Value transpose(const Value& x, std::vector<int> axes) {
  NodeBuilder node(op::Transpose{axes}, {x});
  Shape shape;
  for (const int axis : axes) shape.push_back(x.shape()[node.axis(axis, x.type().rank())]);
  std::vector<int> every_axis(x.shape().size());
  std::iota(every_axis.begin(), every_axis.end(), 0);
  std::ranges::sort(axes);
  node.require(axes == every_axis, "each axis once");
  return node.value({x.dtype(), std::move(shape)});
}

Value broadcast(const Value& x, Shape shape) {
  NodeBuilder node(op::Broadcast{}, {x});
  node.require(broadcasts_to(x.shape(), shape), "a shape that broadcasts to " + to_string(shape));
  return node.value({x.dtype(), std::move(shape)});
}

Value slice(const Value& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
  NodeBuilder node(op::Slice{axis, start, stop, step}, {x});
  axis = axis_of<op::Slice>(node, x);
  const std::int64_t end = std::min(stop, x.type().size(axis));
  node.require(start >= 0 && start < end && step > 0, "a range that is not empty");
  return node.value(with_size(x.type(), axis, ceil_div(end - start, step)));
}

std::vector<Value> split(const Value& x, int axis, int parts) {
  NodeBuilder node(op::Split{axis, parts}, {x});
  axis = axis_of<op::Split>(node, x);
  node.require(parts > 0 && x.type().size(axis) % parts == 0, "an axis that divides into " + std::to_string(parts));
  return node.values(std::vector(parts, with_size(x.type(), axis, x.type().size(axis) / parts)));
}

std::vector<Value> variadic_split(const Value& x, int axis, std::vector<std::int64_t> lengths) {
  NodeBuilder node(op::VariadicSplit{axis, std::move(lengths)}, {x});
  axis = axis_of<op::VariadicSplit>(node, x);
  std::vector<TensorType> types;
  std::int64_t total = 0;
  for (const std::int64_t length : node.attributes<op::VariadicSplit>().lengths) {
    node.require(length > 0, "positive lengths");
    types.push_back(with_size(x.type(), axis, length));
    total += length;
  }
  node.require(total == x.type().size(axis), "lengths that add up to the axis");
  return node.values(std::move(types));
}

Value concat(std::vector<Value> parts, int axis) {
  NodeBuilder node(op::Concat{axis}, parts);
  node.require(!parts.empty(), "at least one part");
  axis = axis_of<op::Concat>(node, parts.front());
  std::int64_t total = 0;
  for (const Value& part : parts) {
    const std::int64_t size = part.type().size(axis);
    node.require(part.type() == with_size(parts.front().type(), axis, size), "parts that differ only along the axis");
    total += size;
  }
  return node.value(with_size(parts.front().type(), axis, total));
}

Value gather(const Value& x, const Value& indices, int axis) {
  NodeBuilder node(op::Gather{}, {x, indices});
  axis = node.attributes<op::Gather>().axis = node.axis(axis, x.type().rank());
  node.require(indices.dtype() == DType::i32 && indices.type().rank() == 1, "a list of i32 indices");
  return node.value(with_size(x.type(), axis, indices.shape().front()));
}

}  // namespace windlass
