#include "model_runner/models/layers.h"

#include <cstring>
#include <numeric>

namespace windlass {
namespace {

class ScaledVector final : public WeightSource {
 public:
  ScaledVector(Weight vector, float factor) : vector_(std::move(vector)), factor_(factor) {}

  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    std::vector<float> values = vector_.slice_rows(first, count).read_floats();
    for (float& value : values) value *= factor_;
    std::memcpy(to, values.data(), count * sizeof(float));
  }

 private:
  Weight vector_;
  float factor_;
};

}  // namespace

Module Module::operator[](const std::string& name) const {
  Module child = *this;
  child.name_ = name_.empty() ? name : name_ + "." + name;
  return child;
}

Module Module::first_of(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (Module child = (*this)[name]; child.exists()) return child;
  }
  return (*this)[*std::rbegin(names)];
}

Weight Module::matrix(const TensorShape& shape) const {
  const std::string name = name_ + ".weight";
  const auto columns = std::accumulate(shape.begin() + 1, shape.end(), std::int64_t{1}, std::multiplies());
  std::shared_ptr<const WeightSource> source = checkpoint_->tensor(name, shape);
  Encoding encoding = encoding_;
  if (const auto* coded = dynamic_cast<const CodedSource*>(source.get()); coded != nullptr && encoding.bits != 8) {
    encoding.bits = 4;
    encoding.group = coded->group();
  }
  return {name, shape.front(), columns, encoding, std::move(source)};
}

Weight Module::vocabulary_matrix(const TensorShape& shape) const {
  Module wider = *this;
  if (encoding_.is_coded()) wider.encoding_.bits = 8;
  return wider.matrix(shape);
}

Weight Module::float_matrix(const TensorShape& shape) const {
  const std::string name = name_ + ".weight";
  return {name, shape[0], shape[1], {encoding_.type}, checkpoint_->tensor(name, shape)};
}

Weight Module::matrices(const TensorShape& shape) const {
  return {name_, shape[0] * shape[1], shape[2], encoding_, checkpoint_->tensor(name_, shape)};
}

Weight Module::transposed_matrices(const TensorShape& shape, std::int64_t band) const {
  return {name_, shape[0] * shape[2], shape[1], encoding_, checkpoint_->transposed(name_, shape, band)};
}

Weight Module::vector(const std::string& name, std::int64_t length) const {
  const std::string full_name = name_ + "." + name;
  return {full_name, length, 1, {DType::f32}, checkpoint_->tensor(full_name, {length})};
}

Weight scaled(const Weight& vector, float factor) {
  return {vector.name() + " * " + std::to_string(factor), vector.rows(), 1, vector.encoding(),
          std::make_shared<ScaledVector>(vector, factor)};
}

Value linear(const Value& x, const Module& w, std::int64_t width, Bias bias) {
  const Value product = linear(x, w.matrix({width, x.type().width()}), w.precision());
  return bias == Bias::yes ? product + parameter(w.bias(width)) : product;
}

std::vector<Value> linear_parts(const Value& x, const Module& w, int parts, std::int64_t width, Bias bias) {
  const Weight fused = w.matrix({parts * width, x.type().width()});
  std::vector<Value> values;
  for (std::int64_t first = 0; first < fused.rows(); first += width) {
    const Value product = linear(x, fused.slice_rows(first, width), w.precision());
    values.push_back(bias == Bias::yes ? product + parameter(w.bias(fused.rows()).slice_rows(first, width)) : product);
  }
  return values;
}

Value rms_norm(const Value& x, const Module& w, float epsilon) {
  return rms_norm(x, w.gain(x.type().width()), epsilon);
}

Value layer_norm(const Value& x, const Module& w, float epsilon) {
  return layer_norm(x, w.gain(x.type().width()), w.bias(x.type().width()), epsilon);
}

Value gated_mlp(const Value& x, const Module& w, std::int64_t width, Activation activation, Bias bias) {
  const Value gate = activate(linear(x, w["gate_proj"], width, bias), activation);
  return linear(gate * linear(x, w["up_proj"], width, bias), w["down_proj"], x.type().width(), bias);
}

Activation read_activation(const Config& config, Activation fallback) {
  if (!config.has("hidden_act")) return fallback;
  const auto name = config.get<std::string>("hidden_act");
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  if (name == "quick_gelu") return Activation::quick_gelu;
  config.refuse("hidden_act", "is not supported");
}

Bias read_bias(const Config& config, const std::string& key, Bias fallback) {
  return config.get<bool>(key, fallback == Bias::yes) ? Bias::yes : Bias::no;
}

}  // namespace windlass
