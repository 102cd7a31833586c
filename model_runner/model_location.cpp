#include "model_runner/model_location.h"

#include "model_runner/gguf/container.h"

namespace windlass {

ModelLocation::ModelLocation(std::filesystem::path path)
    : path(std::move(path)),
      gguf(gguf::is_gguf(this->path) ? std::make_shared<const gguf::Container>(this->path) : nullptr) {}

}  // namespace windlass
