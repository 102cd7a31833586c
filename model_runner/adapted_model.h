// A model whose weights have a LoRA adapter merged in.
#pragma once

#include "model_runner/model.h"
#include "model_runner/model_location.h"

namespace windlass {

struct ModelFolders {
  ModelLocation base;
  std::filesystem::path adapter{};  // empty for none
};

std::unique_ptr<Model> load_adapted_model(const ModelFolders& folders, const ModelOptions& options);

}  // namespace windlass
