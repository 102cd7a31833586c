// Arithmetic and data movement, by coordinates. It shares no indexing with graph/strided.h, which it checks.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/reference/tensor.h"

namespace windlass::reference {
namespace {

using Coordinates = std::array<std::int64_t, kMaxRank>;

Coordinates coordinates_of(std::int64_t index, std::span<const std::int64_t> sizes) {
  Coordinates at{};
  for (std::size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) at[axis] = index % sizes[axis];
  return at;
}

double element(const Tensor& x, const Coordinates& at) {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < x.sizes.size(); ++axis) index = index * x.sizes[axis] + at[axis];
  return x.data.at(index);
}

void fill_by_coordinates(Tensor& out, auto value_at) {
  for (std::int64_t i = 0; i < std::ssize(out.data); ++i) out.data[i] = value_at(coordinates_of(i, out.sizes));
}

void map_elements(const Call& call, auto function) {
  Tensor& out = call.out();
  const auto at = [&](const Tensor* x, std::int64_t i) { return x->data[broadcast_index(x->sizes, out.sizes, i)]; };
  for (std::int64_t i = 0; i < std::ssize(out.data); ++i) {
    out.data[i] = function(at(call.inputs.front(), i), at(call.inputs.back(), i));
  }
}

void copy_range(const Tensor& x, int axis, std::int64_t start, std::int64_t step, Tensor& out) {
  fill_by_coordinates(out, [&](Coordinates at) {
    at[axis] = start + at[axis] * step;
    return element(x, at);
  });
}

void split_along(int axis, const Call& call) {
  std::int64_t start = 0;
  for (Tensor* part : call.outputs) {
    copy_range(call.in(), axis, start, 1, *part);
    start += part->sizes[axis];
  }
}

}  // namespace

double activated(Activation function, double x) {
  using std::numbers::pi;
  switch (function) {
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::quick_gelu: return x / (1 + std::exp(-1.702 * x));
    case Activation::gelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::gelu_tanh: return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
    case Activation::none: break;
  }
  return x;
}

std::int64_t broadcast_index(std::span<const std::int64_t> from, std::span<const std::int64_t> to, std::int64_t index) {
  const Coordinates at = coordinates_of(index, to);
  std::int64_t found = 0;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    found = found * from[axis] + (from[axis] == 1 ? 0 : at[to.size() - from.size() + axis]);
  }
  return found;
}

void compute(const op::Add&, const Call& call) { map_elements(call, std::plus{}); }

void compute(const op::Multiply&, const Call& call) { map_elements(call, std::multiplies{}); }

void compute(const op::Negate&, const Call& call) {
  map_elements(call, [](double x, double) { return -x; });
}

void compute(const op::Activate& op, const Call& call) {
  map_elements(call, [&](double x, double) { return activated(op.function, x); });
}

void compute(const op::Clamp& op, const Call& call) {
  map_elements(call, [&](double x, double) { return std::clamp<double>(x, op.low, op.high); });
}

void compute(const op::Broadcast&, const Call& call) {
  map_elements(call, [](double x, double) { return x; });
}

void compute(const op::Convert&, const Call& call) { call.out().data = call.in().data; }

void compute(const op::Reshape&, const Call& call) { call.out().data = call.in().data; }

void compute(const op::Transpose& op, const Call& call) {
  fill_by_coordinates(call.out(), [&](const Coordinates& at) {
    Coordinates from{};
    for (std::size_t axis = 0; axis < op.axes.size(); ++axis) from[op.axes[axis]] = at[axis];
    return element(call.in(), from);
  });
}

void compute(const op::Slice& op, const Call& call) { copy_range(call.in(), op.axis, op.start, op.step, call.out()); }

void compute(const op::Split& op, const Call& call) { split_along(op.axis, call); }

void compute(const op::VariadicSplit& op, const Call& call) { split_along(op.axis, call); }

void compute(const op::Concat& op, const Call& call) {
  fill_by_coordinates(call.out(), [&](Coordinates at) {
    int part = 0;
    for (; at[op.axis] >= call.in(part).sizes[op.axis]; ++part) at[op.axis] -= call.in(part).sizes[op.axis];
    return element(call.in(part), at);
  });
}

void compute(const op::Gather& op, const Call& call) {
  fill_by_coordinates(call.out(), [&](Coordinates at) {
    at[op.axis] = call.in(1).integer(at[op.axis]);
    return element(call.in(), at);
  });
}

}  // namespace windlass::reference
