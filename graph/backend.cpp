#include "graph/backend.h"

#include <algorithm>

namespace windlass {

Bytes find_input(std::span<const NamedBytes> inputs, std::string_view name, std::size_t size) {
  const auto found = std::ranges::find(inputs, name, &NamedBytes::name);
  if (found == inputs.end()) throw GraphError("input " + std::string(name) + " is missing");
  if (found->bytes.size() != size) {
    throw GraphError("input " + std::string(name) + " has " + std::to_string(found->bytes.size()) + " bytes, not " +
                     std::to_string(size));
  }
  return found->bytes;
}

}  // namespace windlass
