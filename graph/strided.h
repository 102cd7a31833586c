// Element-wise and data-moving primitives as one strided loop, so that a back end needs one kernel for them all.
#pragma once

#include <array>
#include <vector>

#include "graph/graph.h"

namespace windlass {

using Strides = std::array<std::int64_t, kMaxRank>;

// Element i0..i5 of the loop lies at offset + sum of i * stride, counted in elements.
struct StridedOperand {
  int index = 0;  // among the node's inputs, or its outputs
  std::int64_t offset = 0;
  Strides strides{};
};

// out = f(a, b) over `sizes`. Axes are merged where they can be and padded with ones in front, so the last is longest
// it can be. f is the node's arithmetic, or a copy. Only Add and Multiply use `b`; otherwise it repeats `a`.
struct StridedLoop {
  Strides sizes{};
  StridedOperand a;
  StridedOperand b;
  StridedOperand out;

  std::int64_t elements() const;
};

// True for the element-wise ops, Add to Convert, and those that move elements, Transpose to Concat.
bool is_strided(const Node& node);
// One loop, or one for each part of a Split, VariadicSplit or Concat.
int strided_loop_count(const Node& node);
StridedLoop strided_loop(const Node& node, int part, const Extents& extents);

// Gather as [outer, length, inner] -> [outer, picks, inner].
struct GatherLayout {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t picks = 1;
  std::int64_t inner = 1;
};
GatherLayout gather_layout(const Node& node, const Extents& extents);

}  // namespace windlass
