// A stored tensor, or some of its rows, with the changes that undo llama.cpp's conversion.
#pragma once

#include <functional>

#include "model_runner/gguf/container.h"

namespace windlass::gguf {

// For each place, the stored row or column that belongs there.
using Order = std::vector<std::int64_t>;

// A tensor as transformers has it.
struct NamedTensor {
  TensorShape shape;
  std::shared_ptr<const WeightSource> source;
  std::string origin;  // for messages
};

class Tensor {
 public:
  Tensor(std::string name, StoredTensor stored) : name_(std::move(name)), stored_(std::move(stored)) {}

  const TensorShape& shape() const { return stored_.shape; }
  std::int64_t rows() const { return stored_.rows(); }
  std::int64_t columns() const { return stored_.columns(); }
  // Throws CheckpointError, naming the file and the tensor, unless the condition holds.
  void require(bool condition, const std::string& what) const;

  // Each of these takes a tensor that is as it was stored. A slice is a matrix or a vector.
  Tensor slice(std::int64_t first, std::int64_t count) const;
  Tensor with_rows(Order order) const;
  // With codes, groups must stay whole.
  Tensor with_columns(Order order) const;

  NamedTensor named() const;
  // These two read it at once.
  std::vector<float> values() const;
  NamedTensor mapped(const std::function<float(float)>& change) const;
  // Other values, in its name.
  NamedTensor replaced(TensorShape shape, std::vector<float> values) const;

 private:
  class Floats;
  class Codes;
  std::vector<std::uint8_t> read_rows(std::int64_t first, std::int64_t count) const;

  std::string name_;
  StoredTensor stored_;
  Order row_order_;
  Order column_order_;
};

using NamedTensors = std::map<std::string, NamedTensor>;

}  // namespace windlass::gguf
