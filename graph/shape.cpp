#include "graph/shape.h"

#include "graph/graph.h"

namespace windlass {

std::string_view name_of(Symbol symbol) {
  static constexpr std::array<std::string_view, kSymbolCount> kNames{"one",     "tokens", "sequences", "pages",
                                                                     "rows",    "cells",  "windows",   "frames",
                                                                     "entries", "masks",  "slots",     "embeddings"};
  return kNames[static_cast<std::size_t>(symbol)];
}

std::int64_t TensorType::size(int axis) const {
  const int at = axis < 0 ? axis + rank() : axis;
  if (at < 0 || at >= rank() || !shape[at].is_constant()) {
    throw GraphError(to_string(*this) + " has no constant axis " + std::to_string(axis));
  }
  return shape[at].factor;
}

std::int64_t TensorType::elements(const Extents& extents) const {
  return shape.empty() ? 1 : rows(extents) * shape.back().at(extents);
}

std::int64_t TensorType::rows(const Extents& extents) const {
  std::int64_t product = 1;
  for (int axis = 0; axis + 1 < rank(); ++axis) product *= shape[axis].at(extents);
  return product;
}

std::size_t TensorType::bytes(const Extents& extents) const { return elements(extents) * size_of(dtype); }

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.factor);
  return (dim.factor == 1 ? "" : std::to_string(dim.factor) + "*") + std::string(name_of(dim.symbol));
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + to_string(dim);
  return "[" + text + "]";
}

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + (type.dtype == DType::order ? "" : to_string(type.shape));
}

}  // namespace windlass
