// Where a model's settings and tensors come from: a folder, or a GGUF file.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/model_location.h"

namespace windlass {

struct ModelSource {
  Config config;
  Config generation;
  Config image_processor;
  Config video_processor;
  // Takes the config as the user has amended it.
  std::function<std::unique_ptr<Checkpoint>(const Config& config)> open_checkpoint;
  std::string format{};  // what a GGUF file says in place of a config's quant_method
};

ModelSource open_folder(const std::filesystem::path& folder);
// `projector` names an mmproj file, or is "none", or is empty for the one that lies beside the model.
ModelSource open_gguf(const std::shared_ptr<const gguf::Container>& file, const std::string& projector);

}  // namespace windlass
