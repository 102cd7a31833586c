// A checkpoint with a LoRA adapter merged in: each adapted matrix reads as W + s B A.
#pragma once

#include <map>
#include <mutex>

#include "model_runner/checkpoint/safetensors.h"

namespace windlass {

class LoraCheckpoint final : public Checkpoint {
 public:
  // Throws CheckpointError.
  LoraCheckpoint(std::unique_ptr<Checkpoint> base, const std::filesystem::path& adapter);

  // Once the model has asked for all its tensors: throws if a part of the adapter has had no effect.
  void require_all_merged() const;

  DType type() const override { return base_->type(); }
  bool has_module(const std::string& name) const override { return base_->has_module(name); }
  std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const override;
  std::optional<TensorShape> stored_shape(const std::string& name) const override { return base_->stored_shape(name); }
  std::shared_ptr<const WeightSource> transposed(const std::string& name, const TensorShape& shape,
                                                 const Bands& bands) const override {
    return base_->transposed(name, shape, bands);
  }

 private:
  struct Update {
    std::string module;  // as the trainer named it
    FloatTensor a;
    FloatTensor b;
    float scale = 1;
    std::shared_ptr<const WeightSource> merged;
  };

  std::unique_ptr<Checkpoint> base_;
  std::string file_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Update> updates_;  // by the matrix's name, without the parts that layouts differ in
};

}  // namespace windlass
