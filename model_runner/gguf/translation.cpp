#include "model_runner/gguf/translation.h"

#include <charconv>

namespace windlass::gguf {

std::int64_t Keys::size(const std::string& key, std::size_t layer) const {
  constexpr std::int64_t kMost = 1 << 20;
  const auto sizes = get<std::vector<std::int64_t>>(key);
  if (sizes.size() != 1 && layer >= sizes.size()) refuse(key, "must have an item for each layer");
  const std::int64_t size = sizes[sizes.size() == 1 ? 0 : layer];
  if (size < 1 || size > kMost) refuse(key, "must be from 1 to " + std::to_string(kMost));
  return size;
}

Name::Name(const std::string& whole, std::string_view layer_prefix) : module(whole) {
  if (whole.starts_with(layer_prefix)) {
    const char* end = std::from_chars(&whole[layer_prefix.size()], whole.data() + whole.size(), layer).ptr;
    if (*end == '.') module = end + 1;
  }
  if (const std::size_t dot = module.rfind('.'); dot != std::string::npos) {
    part = module.substr(dot);
    module.resize(dot);
  }
}

}  // namespace windlass::gguf
