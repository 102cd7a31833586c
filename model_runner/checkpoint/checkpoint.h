// A checkpoint's tensors, as lazy weights.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/weight.h"

namespace windlass {

class Config;

using TensorShape = std::vector<std::int64_t>;

std::string to_string(const TensorShape& shape);
std::int64_t count_elements(std::span<const std::int64_t> shape);

// A transposed matrix is read in bands of rows.
struct Bands {
  std::int64_t rows = 0;     // of each; it must divide the matrix's
  bool interleaved = false;  // stored with a row of each band in turn, not one band after another
};

// A tensor as safetensors has it. Types of one byte are read as u8.
struct RawTensor {
  std::string name;
  std::string type;
  TensorShape shape;
  std::shared_ptr<const WeightSource> source;

  std::int64_t elements() const { return count_elements(shape); }
};

// Thread-safe.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;
  // The type of most of its elements.
  virtual DType type() const = 0;
  // Whether any tensor lies under this dotted name.
  virtual bool has_module(const std::string& name) const = 0;
  // The same source for the same name. Throws CheckpointError if the tensor is missing or has another shape.
  virtual std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const = 0;

  // Empty if no such tensor is stored.
  virtual std::optional<TensorShape> stored_shape(const std::string& /*name*/) const { return {}; }
  bool has_tensor(const std::string& name) const { return stored_shape(name).has_value(); }
  // `tensor` for a stored [matrices, columns, rows], with each matrix transposed (transposed_source.h).
  virtual std::shared_ptr<const WeightSource> transposed(const std::string& /*name*/, const TensorShape& /*shape*/,
                                                         const Bands& /*bands*/) const {
    return nullptr;
  }
  // `tensor` for 32-bit integers, which a quantised checkpoint is read through.
  virtual std::shared_ptr<const WeightSource> integers(const std::string& /*name*/,
                                                       const TensorShape& /*shape*/) const {
    return nullptr;
  }
  // Likewise for the other types of codes and scales. Empty if it is not stored.
  virtual std::optional<RawTensor> raw(const std::string& /*name*/) const { return {}; }
};

// Reads the headers of model.safetensors, or of the shards that its index names. Throws CheckpointError.
std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder);

// The same for a quantised checkpoint, given its `quantization_config`. Packed matrices appear under their usual
// names, as CodedSources.
std::unique_ptr<Checkpoint> open_quantised(const std::filesystem::path& folder, const Config& quantization);
// Of config.json. Empty if it has none.
Config stored_quantization(const Config& config);

// Has whatever tensor is asked for: random values, seeded by its name, of a size that keeps activations near 1.
// With `keep_tokens_apart`, hidden states stay unlike each other at any depth, so that routers spread them evenly.
std::unique_ptr<Checkpoint> make_dummy_checkpoint(DType type, bool keep_tokens_apart = false);

}  // namespace windlass
