// Layers that take their weights from a checkpoint, by name.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "graph/build.h"
#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"

namespace windlass {

// A dotted name in a checkpoint, such as model.layers.3.mlp, and the types to hold and multiply its weights in.
class Module {
 public:
  Module(const Checkpoint& checkpoint, Encoding encoding, DType precision)
      : checkpoint_(&checkpoint), encoding_(encoding), precision_(precision) {}

  Module operator[](const std::string& name) const;
  Module operator[](int index) const { return (*this)[std::to_string(index)]; }
  // The first of these that the checkpoint has, or else the last: layouts name one module differently.
  Module first_of(std::initializer_list<const char*> names) const;

  const std::string& name() const { return name_; }
  // Whether tensors are stored under this name, and the shape of one stored as it. Dummy checkpoints store nothing.
  bool exists() const { return checkpoint_->has_module(name_); }
  std::optional<TensorShape> stored_shape() const { return checkpoint_->stored_shape(name_); }

  // Its `weight`, with all axes after the first joined. Stored codes are kept, unless other bits were asked for.
  Weight matrix(const TensorShape& shape) const;
  // The embedding table or output head. Quantised, it keeps 8 bits: at 4 it would cost more quality than any other.
  Weight vocabulary_matrix(const TensorShape& shape) const;
  // `matrix`, but never held as codes.
  Weight float_matrix(const TensorShape& shape) const;
  // The tensor of this very name, [matrices, rows, columns], as one matrix after another.
  Weight matrices(const TensorShape& shape) const;
  // The same of one stored as [matrices, columns, rows].
  Weight transposed_matrices(const TensorShape& shape, const Bands& bands) const;
  // The tensor of this very name, a matrix stored as [columns, rows].
  Weight transposed_matrix(const TensorShape& shape) const;
  // A tensor with no axes, read at once.
  float number(const std::string& name) const;
  // Vectors are small, so they are never narrowed.
  Weight vector(const std::string& name, std::int64_t length) const;
  // The tensor of this very name, with all its axes joined.
  Weight flattened(const TensorShape& shape) const;
  Weight gain(std::int64_t length) const { return vector("weight", length); }
  // 1 + `weight`. Dummy weights are made near 1 already.
  Weight offset_gain(std::int64_t length) const;
  Weight bias(std::int64_t length) const { return vector("bias", length); }
  DType type() const { return encoding_.type; }
  DType precision() const { return precision_; }

 private:
  Weight held(const std::string& name, std::int64_t rows, std::int64_t columns,
              std::shared_ptr<const WeightSource> source) const;

  const Checkpoint* checkpoint_;
  Encoding encoding_;
  DType precision_;
  std::string name_;
};

// An f32 vector times `factor`, still lazy.
Weight scaled(const Weight& vector, float factor);
// Every second element of an f32 vector, from `first` on.
Weight alternate_elements(const Weight& vector, int first);
// Cuts `weight` into runs of `run` rows, and keeps every second one, from run `first` on.
Weight alternate_runs(const Weight& weight, std::int64_t run, int first);

enum class Bias : bool { no, yes };

Value linear(const Value& x, const Module& w, std::int64_t width, Bias bias);
// The parts of a projection that the checkpoint stores fused, one after another.
std::vector<Value> linear_parts(const Value& x, const Module& w, const std::vector<std::int64_t>& widths, Bias bias);
std::vector<Value> linear_parts(const Value& x, const Module& w, int parts, std::int64_t width, Bias bias);
Value rms_norm(const Value& x, const Module& w, float epsilon);
// The same, with a gain of 1 + weight.
Value offset_rms_norm(const Value& x, const Module& w, float epsilon);
Value layer_norm(const Value& x, const Module& w, float epsilon);

// down_proj(activation(gate_proj(x)) * up_proj(x))
Value gated_mlp(const Value& x, const Module& w, std::int64_t width, Activation activation, Bias bias);
// The same with no bias, where `gate_up_proj` is the first two.
Value fused_gated_mlp(const Value& x, const Module& w, std::int64_t width, Activation activation);

Activation read_activation(const Config& config, Activation fallback, const std::string& key = "hidden_act");
Bias read_bias(const Config& config, const std::string& key, Bias fallback);

}  // namespace windlass
