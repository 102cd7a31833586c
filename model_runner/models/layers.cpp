#include "model_runner/models/layers.h"

#include <cstring>
#include <numeric>

#include "model_runner/checkpoint/transposed_source.h"

namespace windlass {
namespace {

class AffineVector final : public WeightSource {
 public:
  AffineVector(Weight vector, float factor, float offset)
      : vector_(std::move(vector)), factor_(factor), offset_(offset) {}

  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    std::vector<float> values = vector_.slice_rows(first, count).read_floats();
    for (float& value : values) value = value * factor_ + offset_;
    std::memcpy(to, values.data(), count * sizeof(float));
  }

 private:
  Weight vector_;
  float factor_;
  float offset_;
};

class AlternateElements final : public WeightSource {
 public:
  AlternateElements(Weight vector, int first) : vector_(std::move(vector)), first_(first) {}

  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    const std::vector<float> pairs = vector_.slice_rows(2 * first, 2 * count).read_floats();
    for (std::int64_t i = 0; i < count; ++i)
      std::memcpy(static_cast<float*>(to) + i, &pairs[2 * i + first_], sizeof(float));
  }

 private:
  Weight vector_;
  int first_;
};

std::int64_t row_size(const TensorShape& shape) { return count_elements(std::span(shape).subspan(1)); }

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

Weight Module::held(const std::string& name, std::int64_t rows, std::int64_t columns,
                    std::shared_ptr<const WeightSource> source) const {
  Encoding encoding = encoding_;
  if (const auto* coded = dynamic_cast<const CodedSource*>(source.get())) {
    const Coding& stored = coded->coding();
    const bool will_do =
        !encoding.coding || (encoding.coding->bits == stored.bits &&
                             (encoding.coding->levels == Levels::fp8) == (stored.levels == Levels::fp8));
    const bool must_be_exact = encoding.type == DType::f32 && !encoding.integer_products;
    if (will_do && !(must_be_exact && coded->has_finer_scales())) encoding.coding = stored;
  }
  encoding.integer_products = encoding.rounds_activations();
  encoding.wide_integer_products &= encoding.is_coded();
  return {name, rows, columns, encoding, std::move(source)};
}

Weight Module::matrix(const TensorShape& shape) const {
  const std::string name = name_ + ".weight";
  return held(name, shape.front(), row_size(shape), checkpoint_->tensor(name, shape));
}

Weight Module::vocabulary_matrix(const TensorShape& shape) const {
  Module wider = *this;
  if (encoding_.is_coded()) wider.encoding_.coding = coding::kQ8;
  return wider.matrix(shape);
}

Weight Module::float_matrix(const TensorShape& shape) const {
  const std::string name = name_ + ".weight";
  return {name, shape.front(), row_size(shape), {encoding_.type}, checkpoint_->tensor(name, shape)};
}

Weight Module::matrices(const TensorShape& shape) const {
  return held(name_, shape[0] * shape[1], shape[2], checkpoint_->tensor(name_, shape));
}

Weight Module::transposed_matrices(const TensorShape& shape, const Bands& bands) const {
  return held(name_, shape[0] * shape[2], shape[1], checkpoint_->transposed(name_, shape, bands));
}

Weight Module::transposed_matrix(const TensorShape& shape) const {
  return held(name_, shape[1], shape[0],
              make_transposed_source(checkpoint_->tensor(name_, shape), shape[1], shape[0], {shape[1]}));
}

float Module::number(const std::string& name) const {
  const std::string full_name = name_ + "." + name;
  return Weight(full_name, 1, 1, {DType::f32}, checkpoint_->tensor(full_name, {})).read_floats().front();
}

Weight Module::vector(const std::string& name, std::int64_t length) const {
  const std::string full_name = name_ + "." + name;
  return {full_name, length, 1, {DType::f32}, checkpoint_->tensor(full_name, {length})};
}

Weight Module::flattened(const TensorShape& shape) const {
  return {name_, shape.front() * row_size(shape), 1, {DType::f32}, checkpoint_->tensor(name_, shape)};
}

Weight Module::offset_gain(std::int64_t length) const {
  Weight stored = gain(length);
  if (!exists()) return stored;
  return {stored.name() + " + 1", length, 1, stored.encoding(), std::make_shared<AffineVector>(stored, 1, 1)};
}

Weight scaled(const Weight& vector, float factor) {
  return {vector.name() + " * " + std::to_string(factor), vector.rows(), 1, vector.encoding(),
          std::make_shared<AffineVector>(vector, factor, 0)};
}

Weight alternate_elements(const Weight& vector, int first) {
  return {vector.name() + "[" + std::to_string(first) + "::2]", vector.rows() / 2, 1, vector.encoding(),
          std::make_shared<AlternateElements>(vector, first)};
}

Weight alternate_runs(const Weight& weight, std::int64_t run, int first) {
  std::vector<Weight> runs;
  for (std::int64_t row = first * run; row < weight.rows(); row += 2 * run) runs.push_back(weight.slice_rows(row, run));
  return Weight::stack(runs);
}

Value linear(const Value& x, const Module& w, std::int64_t width, Bias bias) {
  const Value product = linear(x, w.matrix({width, x.type().width()}), w.precision());
  return bias == Bias::yes ? product + parameter(w.bias(width)) : product;
}

std::vector<Value> linear_parts(const Value& x, const Module& w, const std::vector<std::int64_t>& widths, Bias bias) {
  const Weight fused = w.matrix({std::reduce(widths.begin(), widths.end()), x.type().width()});
  std::vector<Value> values;
  std::int64_t first = 0;
  for (const std::int64_t width : widths) {
    const Value product = linear(x, fused.slice_rows(first, width), w.precision());
    values.push_back(bias == Bias::yes ? product + parameter(w.bias(fused.rows()).slice_rows(first, width)) : product);
    first += width;
  }
  return values;
}

std::vector<Value> linear_parts(const Value& x, const Module& w, int parts, std::int64_t width, Bias bias) {
  return linear_parts(x, w, std::vector(parts, width), bias);
}

Value rms_norm(const Value& x, const Module& w, float epsilon) {
  return rms_norm(x, w.gain(x.type().width()), epsilon);
}

Value offset_rms_norm(const Value& x, const Module& w, float epsilon) {
  return rms_norm(x, w.offset_gain(x.type().width()), epsilon);
}

Value layer_norm(const Value& x, const Module& w, float epsilon) {
  return layer_norm(x, w.gain(x.type().width()), w.bias(x.type().width()), epsilon);
}

Value gated_mlp(const Value& x, const Module& w, std::int64_t width, Activation activation, Bias bias) {
  const Value gate = activate(linear(x, w["gate_proj"], width, bias), activation);
  return linear(gate * linear(x, w["up_proj"], width, bias), w["down_proj"], x.type().width(), bias);
}

Value fused_gated_mlp(const Value& x, const Module& w, std::int64_t width, Activation activation) {
  const std::vector<Value> gate_up = linear_parts(x, w["gate_up_proj"], 2, width, Bias::no);
  return linear(activate(gate_up[0], activation) * gate_up[1], w["down_proj"], x.type().width(), Bias::no);
}

Activation read_activation(const Config& config, Activation fallback, const std::string& key) {
  if (!config.has(key)) return fallback;
  const auto name = config.get<std::string>(key);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  if (name == "quick_gelu") return Activation::quick_gelu;
  config.refuse(key, "is not supported");
}

Bias read_bias(const Config& config, const std::string& key, Bias fallback) {
  return config.get<bool>(key, fallback == Bias::yes) ? Bias::yes : Bias::no;
}

}  // namespace windlass
