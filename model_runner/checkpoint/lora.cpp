#include "model_runner/checkpoint/lora.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <regex>
#include <sstream>

#include "model_runner/checkpoint/adapter_files.h"
#include "model_runner/checkpoint/config.h"

namespace windlass {
namespace {

constexpr std::string_view kTrainersPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";
constexpr std::size_t kLongestName = 512;  // std::regex recurses on each letter

using Lanes = float __attribute__((vector_size(16)));
using Run = std::array<Lanes, 8>;  // of a row's sums, which stay in registers
constexpr std::int64_t kRunFloats = sizeof(Run) / sizeof(float);

// A trainer names modules as transformers holds them, which is often not as the base stores them.
std::string without_wrappers(const std::string& name) {
  constexpr std::array kWrappers{"model", "language_model", "text_model", "vision_model"};
  std::istringstream parts(name);
  std::string bare;
  for (std::string part; std::getline(parts, part, '.');) {
    if (std::ranges::find(kWrappers, part) == kWrappers.end()) bare += '.' + part;
  }
  return bare;
}

double alpha_of(const Config& config, const std::string& module) {
  const Config patterns = config.child("alpha_pattern");
  for (const std::string& pattern : patterns.keys()) {
    try {
      if (std::regex_match(module, std::regex("(.*\\.)?(" + pattern + ')'))) return patterns.get<double>(pattern);
    } catch (const std::regex_error&) {
      patterns.refuse(pattern, "is not named by a regular expression");
    }
  }
  return config.get("lora_alpha", 8.0);
}

void read_floats(const WeightSource& source, std::int64_t first, std::int64_t count, float* to) {
  std::vector<float> stored(count);
  source.read(first, count, stored.data());
  convert(stored.data(), source.stored_type(), to, DType::f32, count);
}

class MergedMatrix final : public WeightSource {
 public:
  MergedMatrix(std::shared_ptr<const WeightSource> base, FloatTensor a, FloatTensor b, float scale)
      : base_(std::move(base)), a_(std::move(a)), b_(std::move(b)), scale_(scale) {}

  DType stored_type() const override { return DType::f32; }

  void read(std::int64_t first, std::int64_t count, void* to) const override {
    auto* values = static_cast<float*>(to);
    read_floats(*base_, first, count, values);
    const std::shared_ptr<const std::vector<Run>> a = runs_of_a();
    const std::int64_t first_row = first / columns();
    std::vector<float> b((ceil_div(first + count, columns()) - first_row) * rank());
    read_floats(*b_.source, first_row * rank(), std::ssize(b), b.data());
    for (std::int64_t at = first; at < first + count;) {
      const std::int64_t column = at % columns();
      const auto sums = sum_run(&b[(at / columns() - first_row) * rank()], &(*a)[column / kRunFloats * rank()]);
      const std::int64_t offset = column % kRunFloats;
      const std::int64_t length = std::min({kRunFloats - offset, columns() - column, first + count - at});
      for (std::int64_t i = 0; i < length; ++i) values[at - first + i] += scale_ * sums[offset + i];
      at += length;
    }
  }

 private:
  std::int64_t rank() const { return a_.shape[0]; }
  std::int64_t columns() const { return a_.shape[1]; }

  std::array<float, kRunFloats> sum_run(const float* b, const Run* a) const {
    Run sums{};
    for (std::int64_t r = 0; r < rank(); ++r) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += b[r] * a[r][lane];
    }
    return std::bit_cast<std::array<float, kRunFloats>>(sums);
  }

  // As [run][rank]. A packing thread reads a matrix in many pieces, so each keeps the last that it used.
  std::shared_ptr<const std::vector<Run>> runs_of_a() const {
    thread_local std::shared_ptr<const std::vector<Run>> last;
    const std::scoped_lock lock(mutex_);
    if (auto known = runs_.lock()) return last = known;
    std::vector<Run> runs(ceil_div(columns(), kRunFloats) * rank());
    std::vector<float> row(round_up(columns(), kRunFloats));
    for (std::int64_t r = 0; r < rank(); ++r) {
      read_floats(*a_.source, r * columns(), columns(), row.data());
      for (std::int64_t run = 0; run * kRunFloats < columns(); ++run) {
        std::memcpy(runs[run * rank() + r].data(), &row[run * kRunFloats], sizeof(Run));
      }
    }
    runs_ = last = std::make_shared<const std::vector<Run>>(std::move(runs));
    return last;
  }

  std::shared_ptr<const WeightSource> base_;
  FloatTensor a_;
  FloatTensor b_;
  float scale_;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const std::vector<Run>> runs_;
};

}  // namespace

LoraCheckpoint::LoraCheckpoint(std::unique_ptr<Checkpoint> base, const std::filesystem::path& adapter)
    : base_(std::move(base)), file_(adapter / kAdapterWeights) {
  for (auto& [name, tensor] : read_float_tensors(file_)) {
    const bool is_a = name.ends_with(kSuffixOfA);
    if ((!is_a && !name.ends_with(kSuffixOfB)) || tensor.shape.size() != 2 || name.size() > kLongestName) {
      throw CheckpointError(file_ + ": " + name + " is not supported: only the lora_A and lora_B of Linear layers are");
    }
    std::string module = name.substr(0, name.size() - kSuffixOfA.size());
    if (module.starts_with(kTrainersPrefix)) module.erase(0, kTrainersPrefix.size());
    Update& update = updates_[without_wrappers(module + ".weight")];
    update.module = module;
    (is_a ? update.a : update.b) = std::move(tensor);
  }
  if (updates_.empty()) throw CheckpointError(file_ + " has no tensors");

  const Config config = Config::read(adapter / kAdapterConfig);
  for (auto& [name, update] : updates_) {
    if (!update.a.source || !update.b.source || update.a.shape[0] != update.b.shape[1] || update.a.shape[0] < 1) {
      throw CheckpointError(file_ + ": " + update.module + " needs a lora_A and a lora_B of one rank");
    }
    const auto rank = static_cast<double>(update.a.shape[0]);
    update.scale = static_cast<float>(alpha_of(config, update.module) /
                                      (config.get("use_rslora", false) ? std::sqrt(rank) : rank));
  }
}

std::shared_ptr<const WeightSource> LoraCheckpoint::tensor(const std::string& name, const TensorShape& shape) const {
  std::shared_ptr<const WeightSource> stored = base_->tensor(name, shape);
  const auto found = updates_.find(without_wrappers(name));
  if (found == updates_.end()) return stored;
  Update& update = found->second;
  if (const TensorShape adapted{update.b.shape[0], update.a.shape[1]}; adapted != shape) {
    throw CheckpointError(file_ + ": " + update.module + " is for a matrix of " + to_string(adapted) +
                          ", but the base model's is " + to_string(shape));
  }
  const std::scoped_lock lock(mutex_);
  if (!update.merged)
    update.merged = std::make_shared<MergedMatrix>(std::move(stored), update.a, update.b, update.scale);
  return update.merged;
}

void LoraCheckpoint::require_all_merged() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, update] : updates_) {
    if (!update.merged)
      throw CheckpointError(file_ + ": the base model runs no matrix of its own for " + update.module);
  }
}

}  // namespace windlass
