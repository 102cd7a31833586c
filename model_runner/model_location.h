// A model's folder, or its GGUF file, whose header is read here once for the model, its tokenizer and its template.
#pragma once

#include <filesystem>
#include <memory>

namespace windlass {

namespace gguf {
class Container;
}

struct ModelLocation {
  // Throws CheckpointError if it is a GGUF file that cannot be read.
  ModelLocation(std::filesystem::path path);

  std::filesystem::path path;
  std::shared_ptr<const gguf::Container> gguf;  // null for a folder
};

}  // namespace windlass
