// One conformance check: builds graphs over random data, runs them on two back ends, and compares.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "graph/build.h"
#include "graph/conformance/spot_checks.h"

namespace windlass::conformance {

inline constexpr std::array kFloatTypes{DType::f32, DType::bf16, DType::f16};
// On both sides of where back ends change kernels.
inline constexpr std::array kRowsAroundLimits{1, 8, 9, 32, 33, 64, 65, 128, 129, 301};

// The allowed error of work done in `precision`, relative to an element's size plus its tensor's root mean square.
// For the 16-bit types it is six roundings.
double tolerance_of(DType precision);

// The worst error of `got`, as a share of the tolerance. Non-finite elements must be non-finite in both.
double relative_error(Bytes got, Bytes expected, DType type, double tolerance);

class Trial {
 public:
  using Results = std::vector<std::vector<std::byte>>;

  explicit Trial(Backend& tested);

  const Backend& tested() const { return tested_; }
  double worst_error() const { return worst_error_; }
  const std::string& declined() const { return declined_; }
  std::mt19937& random() { return random_; }

  // Sets a symbol's size for the inputs and runs that follow. Programs are compiled with room to spare.
  Dim size(Symbol symbol, std::int64_t size);
  // Inputs of the runs that follow.
  Value floats(Shape shape, DType type = DType::f32, float deviation = 1);
  // Activations that 8 bits hold exactly, so that integer products get no wider a tolerance.
  Value exact_activations(Dim rows, std::int64_t columns);
  // The same for FP8 too.
  Value fp8_activations(Dim rows, std::int64_t columns);
  Value data(const TensorType& type, Bytes bytes);
  template <class Record>
  Value integers(Shape shape, const std::vector<Record>& records) {
    return data({DType::i32, std::move(shape)}, std::as_bytes(std::span(records)));
  }

  std::vector<float> normal(std::int64_t count, float mean, float deviation);
  Weight matrix(std::int64_t rows, std::int64_t columns, const Encoding& encoding);
  Weight matrix(std::int64_t rows, std::int64_t columns, DType type) { return matrix(rows, columns, Encoding{type}); }
  // A plain Linear, with the precision and the scale that the passes would give it.
  op::Linear projection(Weight weight) const;
  Weight vector(std::int64_t length, DType type, float mean = 0);
  op::Norm norm(NormKind kind, std::int64_t width, DType type);
  void allocate_cache(const CacheLayout& layout, std::int64_t blocks);

  // Whether the tested back end supports all that `value` needs. If not, the check counts as skipped.
  bool takes(const Value& value);
  // Runs `outputs` on both back ends and returns the tested one's host outputs, then the reference's. The tested one
  // goes stage by stage. Programs, and so their states, live as long as the trial.
  std::pair<Results, Results> run(std::vector<Output> outputs);
  // Runs and compares the values that it takes. Order edges are run for their effect; integers must be equal.
  void check(const std::vector<Value>& values, DType precision = DType::f32);
  // For products of FP8 codes. A GPU takes some on FP8 tensor cores, which round no weight, and widens the codes of
  // others, which does. Each value must match one of the two throughout.
  void check_fp8(const std::vector<Value>& values, DType precision);
  void record(double error, const std::string& what);

 private:
  Results run_on(Backend& backend, const Graph& graph, int stages_a_call);
  void check_against(std::initializer_list<Backend*> references, const std::vector<Value>& values, DType precision);

  Backend& tested_;
  std::unique_ptr<Backend> reference_;
  std::unique_ptr<Backend> exact_reference_;  // which rounds no weight
  std::vector<std::unique_ptr<Program>> programs_;
  std::mt19937 random_{1};
  Extents extents_;
  Extents bounds_;
  std::vector<std::pair<std::string, std::vector<std::byte>>> inputs_;
  double worst_error_ = 0;
  std::string declined_;
};

struct Check {
  std::string name;
  std::function<void(Trial&)> body;
};
using Checks = std::vector<Check>;

CheckResult run_check(Backend& backend, const Check& check);

inline std::string named(const std::string& name, DType type) { return name + "/" + std::string(name_of(type)); }
std::string named(const std::string& name, const Encoding& encoding);

void add_primitive_checks(Checks& checks);
void add_linear_checks(Checks& checks);
void add_quantised_checks(Checks& checks);
void add_attention_checks(Checks& checks);
void add_recurrence_checks(Checks& checks);
void add_norm_checks(Checks& checks);
void add_expert_checks(Checks& checks);
void add_sampling_checks(Checks& checks);

void spot_check_attention(Trial& trial, const SpotCheck& check);
void spot_check_segments(Trial& trial, const SpotCheck& check);
void spot_check_recurrence(Trial& trial, const SpotCheck& check);
void spot_check_sampling(Trial& trial);

}  // namespace windlass::conformance
