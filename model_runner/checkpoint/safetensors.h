// One safetensors file, for a reader that must see every name in it.
#pragma once

#include <map>

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

struct FloatTensor {
  TensorShape shape;
  std::shared_ptr<const WeightSource> source;
};

// Throws CheckpointError, also for a tensor that does not hold floats.
std::map<std::string, FloatTensor> read_float_tensors(const std::filesystem::path& file);

}  // namespace windlass
