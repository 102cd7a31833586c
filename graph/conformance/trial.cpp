#include "graph/conformance/trial.h"

#include <algorithm>
#include <cmath>

#include "graph/compiler.h"
#include "graph/reference/reference_backend.h"

namespace windlass::conformance {
namespace {

constexpr double kWrong = std::numeric_limits<double>::infinity();

std::vector<float> floats_of(Bytes bytes, DType type) {
  std::vector<float> values(bytes.size() / size_of(type));
  convert(bytes.data(), type, values.data(), DType::f32, values.size());
  return values;
}

}  // namespace

double tolerance_of(DType precision) {
  if (precision == DType::bf16) return 6 * 0x1p-8;
  return precision == DType::f16 ? 6 * 0x1p-11 : 5e-5;
}

double relative_error(Bytes got, Bytes expected, DType type, double tolerance) {
  if (got.size() != expected.size()) return kWrong;
  if (!is_float(type)) return std::ranges::equal(got, expected) ? 0 : kWrong;

  const std::vector<float> a = floats_of(got, type);
  const std::vector<float> b = floats_of(expected, type);
  double mean_square = 0;
  for (const double value : b) mean_square += std::isfinite(value) ? value * value / static_cast<double>(b.size()) : 0;
  const double typical = std::sqrt(mean_square) + std::numeric_limits<float>::min();
  double worst = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i]) != std::isfinite(b[i])) return kWrong;
    if (std::isfinite(b[i])) worst = std::max(worst, std::fabs(a[i] - b[i]) / (std::fabs(b[i]) + typical));
  }
  return worst / tolerance;
}

std::string named(const std::string& name, const Encoding& encoding) {
  if (!encoding.is_coded()) return named(name, encoding.type);
  return named(name + "/" + to_string(encoding), encoding.type) + (encoding.integer_products ? "/int8" : "");
}

Trial::Trial(Backend& tested)
    : tested_(tested),
      reference_(make_reference_backend(tested.device().page_size, tested.device().rounds_codes)),
      exact_reference_(make_reference_backend(tested.device().page_size)) {}

Dim Trial::size(Symbol symbol, std::int64_t size) {
  extents_[symbol] = size;
  const bool always_at_bound = symbol == Symbol::slots || symbol == Symbol::embeddings;
  bounds_[symbol] = std::max(bounds_[symbol], always_at_bound ? size : size + 3);
  return symbol;
}

Value Trial::floats(Shape shape, DType type, float deviation) {
  const TensorType tensor{type, std::move(shape)};
  const std::vector<float> values = normal(tensor.elements(extents_), 0, deviation);
  std::vector<std::byte> bytes(tensor.bytes(extents_));
  convert(values.data(), DType::f32, bytes.data(), type, values.size());
  return data(tensor, bytes);
}

// Each group has its own power of two, and a largest magnitude of 127 that no two neighbours exceed together.
Value Trial::exact_activations(Dim rows, std::int64_t columns) {
  std::vector<float> values(rows.at(extents_) * columns);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t place = i % columns % kQuantisedGroup;
    const int step = place == 0 ? -127 : place == 1 ? 0 : static_cast<int>(random_() % 127) - 63;
    values[i] = std::ldexp(static_cast<float>(step), -5 - static_cast<int>((i - place) % 3));
  }
  return data({DType::f32, {rows, columns}}, std::as_bytes(std::span(values)));
}

// Each group has one magnitude, of four bits, and of two neighbours at least one is 0.
Value Trial::fp8_activations(Dim rows, std::int64_t columns) {
  std::vector<float> values(rows.at(extents_) * columns);
  float magnitude = 0;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % columns % kQuantisedGroup == 0) {
      const int exponent = -2 - static_cast<int>(i / columns % 3 + random_() % 3);
      magnitude = std::ldexp(static_cast<float>(8 + random_() % 8), exponent);
    }
    const bool follows_zero = i % 2 == 0 || values[i - 1] == 0;
    values[i] = follows_zero ? magnitude * (static_cast<float>(random_() % 3) - 1) : 0;
  }
  return data({DType::f32, {rows, columns}}, std::as_bytes(std::span(values)));
}

Value Trial::data(const TensorType& type, Bytes bytes) {
  inputs_.emplace_back("input " + std::to_string(inputs_.size()), std::vector(bytes.begin(), bytes.end()));
  return input(inputs_.back().first, type);
}

std::vector<float> Trial::normal(std::int64_t count, float mean, float deviation) {
  std::normal_distribution<float> distribution(mean, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random_);
  return values;
}

Weight Trial::matrix(std::int64_t rows, std::int64_t columns, const Encoding& encoding) {
  return Weight::from_values("matrix", rows, columns, encoding,
                             normal(rows * columns, 0, 1 / std::sqrt(static_cast<float>(columns))));
}

op::Linear Trial::projection(Weight weight) const {
  const DType precision = precision_on(tested_, weight.encoding().type);
  return {.weight = std::move(weight),
          .precision = precision,
          .scale = precision == DType::f16 ? PassOptions{}.activations_scale_factor : 1};
}

Weight Trial::vector(std::int64_t length, DType type, float mean) {
  return Weight::from_values("vector", length, 1, {type}, normal(length, mean, 0.3F));
}

op::Norm Trial::norm(NormKind kind, std::int64_t width, DType type) {
  return {kind, 1e-5F, vector(width, type, 1), kind == NormKind::layer ? vector(width, type) : Weight{}};
}

void Trial::allocate_cache(const CacheLayout& layout, std::int64_t blocks) {
  tested_.allocate_cache(layout, blocks);
  reference_->allocate_cache(layout, blocks);
}

bool Trial::takes(const Value& value) {
  const Graph graph("needed", {{"value", value}});
  const auto refused =
      std::ranges::find_if(graph.nodes(), [&](const NodePtr& node) { return !tested_.supports(*node); });
  if (refused == graph.nodes().end()) return true;
  if (declined_.empty()) declined_ = name_of((*refused)->op);
  return false;
}

Trial::Results Trial::run_on(Backend& backend, const Graph& graph, int stages_a_call) {
  std::vector<NamedBytes> inputs;
  inputs.reserve(inputs_.size());
  for (const auto& [name, bytes] : inputs_) inputs.push_back({name, bytes});

  Program& program = *programs_.emplace_back(backend.compile(graph, bounds_));
  for (int stage = 0; stage < graph.stage_count(); stage += stages_a_call) {
    program.enqueue({extents_, inputs, stage, stage + stages_a_call});
  }
  Results results;
  if (std::ranges::count(graph.outputs(), Output::Kind::host, &Output::kind) > 0) {
    for (const Bytes bytes : program.collect()) results.emplace_back(bytes.begin(), bytes.end());
  }
  backend.finish();
  return results;
}

std::pair<Trial::Results, Trial::Results> Trial::run(std::vector<Output> outputs) {
  const Graph graph("check", std::move(outputs));
  return {run_on(tested_, graph, 1), run_on(*reference_, graph, graph.stage_count())};
}

void Trial::check(const std::vector<Value>& values, DType precision) {
  check_against({reference_.get()}, values, precision);
}

void Trial::check_fp8(const std::vector<Value>& values, DType precision) {
  if (!tested_.device().rounds_codes) return check(values, precision);
  check_against({reference_.get(), exact_reference_.get()}, values, precision);
}

void Trial::check_against(std::initializer_list<Backend*> references, const std::vector<Value>& values,
                          DType precision) {
  std::vector<Output> outputs;
  std::vector<Value> returned;
  for (const Value& value : values) {
    if (!takes(value)) continue;
    const bool effect = value.dtype() == DType::order;
    outputs.push_back(
        {"output " + std::to_string(outputs.size()), value, effect ? Output::Kind::effect : Output::Kind::host});
    if (!effect) returned.push_back(value);
  }
  if (outputs.empty()) return;
  const Graph graph("check", std::move(outputs));
  const Results got = run_on(tested_, graph, 1);
  std::vector<double> errors(returned.size(), kWrong);
  for (Backend* reference : references) {
    const Results expected = run_on(*reference, graph, graph.stage_count());
    for (std::size_t i = 0; i < returned.size(); ++i) {
      const DType type = returned[i].dtype();
      const double tolerance = std::max(tolerance_of(precision), tolerance_of(type));
      errors[i] = std::min(errors[i], relative_error(got.at(i), expected[i], type, tolerance));
    }
  }
  for (std::size_t i = 0; i < returned.size(); ++i) {
    record(errors[i], "output " + std::to_string(i) + ", " + std::string(name_of(returned[i].node->op)) + " " +
                          to_string(returned[i].type()) + " of " + std::to_string(returned[i].type().rows(extents_)) +
                          " rows");
  }
}

void Trial::record(double error, const std::string& what) {
  worst_error_ = std::max(worst_error_, error);
  if (!(error <= 1)) throw GraphError(what + ": " + std::to_string(error) + " times the tolerance");
}

}  // namespace windlass::conformance
