#include "graph/strided.h"

#include <algorithm>
#include <numeric>

namespace windlass {
namespace {

// Loops are right-aligned, as broadcasting is.
int loop_axis(const TensorType& type, int axis) { return kMaxRank - type.rank() + axis; }

Strides sizes_of(const TensorType& type, const Extents& extents) {
  Strides sizes;
  sizes.fill(1);
  for (int axis = 0; axis < type.rank(); ++axis) sizes[loop_axis(type, axis)] = type.shape[axis].at(extents);
  return sizes;
}

// An axis of size 1 gets stride 0, so that it broadcasts.
StridedOperand dense(int index, const TensorType& type, const Extents& extents) {
  const Strides sizes = sizes_of(type, extents);
  StridedOperand operand{.index = index};
  std::int64_t stride = 1;
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    operand.strides[axis] = sizes[axis] == 1 ? 0 : stride;
    stride *= sizes[axis];
  }
  return operand;
}

std::optional<int> split_axis(const Node& node) {
  if (const auto* split = node.as<op::Split>()) return split->axis;
  if (const auto* split = node.as<op::VariadicSplit>()) return split->axis;
  return {};
}

StridedLoop merge_axes(const StridedLoop& loop) {
  StridedLoop merged = loop;
  merged.sizes.fill(1);
  constexpr std::array kOperands{&StridedLoop::a, &StridedLoop::b, &StridedLoop::out};
  for (const auto operand : kOperands) (merged.*operand).strides = {};

  int last = kMaxRank;
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    if (loop.sizes[axis] == 1) continue;
    const bool continues = last < kMaxRank && std::ranges::all_of(
                                                  kOperands,
                                                  [&](auto operand) {
                                                    return (loop.*operand).strides[axis] ==
                                                           (merged.*operand).strides[last] * merged.sizes[last];
                                                  });
    if (!continues) {
      --last;
      for (const auto operand : kOperands) (merged.*operand).strides[last] = (loop.*operand).strides[axis];
    }
    merged.sizes[last] *= loop.sizes[axis];
  }
  return merged;
}

}  // namespace

std::int64_t StridedLoop::elements() const {
  return std::reduce(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
}

bool is_strided(const Node& node) {
  return node.as<op::Add>() || node.as<op::Multiply>() || node.as<op::Negate>() || node.as<op::Activate>() ||
         node.as<op::Clamp>() || node.as<op::Convert>() || node.as<op::Transpose>() || node.as<op::Broadcast>() ||
         node.as<op::Slice>() || node.as<op::Concat>() || split_axis(node);
}

int strided_loop_count(const Node& node) {
  return static_cast<int>(node.as<op::Concat>() ? node.inputs.size() : node.outputs.size());
}

StridedLoop strided_loop(const Node& node, int part, const Extents& extents) {
  const auto* concat = node.as<op::Concat>();
  const int read = concat ? part : 0;
  const int written = concat ? 0 : part;
  const TensorType& from = node.inputs[read].type();
  const TensorType& to = node.outputs[written];
  StridedLoop loop{.sizes = sizes_of(concat ? from : to, extents),
                   .a = dense(read, from, extents),
                   .out = dense(written, to, extents)};

  if (concat) {
    const std::int64_t stride = loop.out.strides[loop_axis(to, concat->axis)];
    for (int i = 0; i < part; ++i) loop.out.offset += node.inputs[i].type().size(concat->axis) * stride;
  } else if (const auto axis = split_axis(node)) {
    for (int i = 0; i < part; ++i)
      loop.a.offset += node.outputs[i].size(*axis) * loop.a.strides[loop_axis(from, *axis)];
  } else if (const auto* slice = node.as<op::Slice>()) {
    std::int64_t& stride = loop.a.strides[loop_axis(from, slice->axis)];
    loop.a.offset = slice->start * stride;
    stride *= slice->step;
  } else if (const auto* transpose = node.as<op::Transpose>()) {
    const Strides stored = loop.a.strides;
    for (int i = 0; i < from.rank(); ++i)
      loop.a.strides[loop_axis(from, i)] = stored[loop_axis(from, transpose->axes[i])];
  }
  const bool binary = node.as<op::Add>() || node.as<op::Multiply>();
  loop.b = binary ? dense(1, node.inputs[1].type(), extents) : loop.a;
  return merge_axes(loop);
}

GatherLayout gather_layout(const Node& node, const Extents& extents) {
  const int axis = std::get<op::Gather>(node.op).axis;
  const Shape& shape = node.inputs[0].shape();
  GatherLayout layout{.length = shape[axis].at(extents), .picks = node.inputs[1].type().elements(extents)};
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (i != axis) (i < axis ? layout.outer : layout.inner) *= shape[i].at(extents);
  }
  return layout;
}

}  // namespace windlass
