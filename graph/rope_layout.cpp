#include "graph/rope_layout.h"

namespace windlass {

std::optional<RopeLayout> rope_layout(const Node& node, const Extents& extents) {
  const Shape& x = node.inputs[0].shape();
  const Shape& table = node.inputs[1].shape();
  const std::size_t missing_axes = x.size() - table.size();

  RopeLayout layout;
  std::int64_t* group = &layout.outer;
  for (std::size_t axis = 0; axis + 1 < x.size(); ++axis) {
    if (x[axis] == Dim{1}) continue;
    if (axis < missing_axes || table[axis - missing_axes] == Dim{1}) {
      if (group == &layout.inner) return {};
      group = &layout.shared;
    } else if (group == &layout.shared) {
      group = &layout.inner;
    }
    *group *= x[axis].at(extents);
  }
  return layout;
}

}  // namespace windlass
