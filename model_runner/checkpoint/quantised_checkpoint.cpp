// A checkpoint whose packed matrices appear under their usual names.
#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/packed_format.h"

namespace windlass {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

using Source = std::shared_ptr<const WeightSource>;

std::unique_ptr<PackedFormat> read_format(const Config& config) {
  const std::string method = read_word(config, "quant_method", "");
  if (method == "awq") return awq_format(config);
  if (method == "gptq") return gptq_format(config);
  if (method == "compressed-tensors") return compressed_tensors_format(config);
  config.refuse("quant_method", "is not supported: only awq, gptq and compressed-tensors are");
}

class QuantisedCheckpoint final : public Checkpoint {
 public:
  QuantisedCheckpoint(std::unique_ptr<Checkpoint> stored, std::unique_ptr<PackedFormat> format)
      : stored_(std::move(stored)), format_(std::move(format)) {}

  DType type() const override { return stored_->type(); }
  bool has_module(const std::string& name) const override { return stored_->has_module(name); }

  Source tensor(const std::string& name, const TensorShape& shape) const override {
    const std::string module = packed_module(name);
    if (shape.size() != 2 || module.empty()) return stored_->tensor(name, shape);
    const std::scoped_lock lock(mutex_);
    Source& source = matrices_[module];
    if (!source) source = format_->open(*stored_, module, shape);
    return source;
  }

  std::optional<TensorShape> stored_shape(const std::string& name) const override {
    const std::string module = packed_module(name);
    if (module.empty()) return stored_->stored_shape(name);
    const TensorShape words = stored_->stored_shape(module + format_->codes_suffix()).value_or(TensorShape{});
    if (words.size() != 2) return {};
    return format_->unpacked_shape(words);
  }

  Source transposed(const std::string& name, const TensorShape& shape, const Bands& bands) const override {
    return stored_->transposed(name, shape, bands);
  }

 private:
  // Empty unless `name` is the weight of a module that is stored packed.
  std::string packed_module(const std::string& name) const {
    if (!name.ends_with(kWeightSuffix)) return {};
    const std::string module = name.substr(0, name.size() - kWeightSuffix.size());
    return stored_->has_tensor(module + format_->codes_suffix()) ? module : "";
  }

  std::unique_ptr<Checkpoint> stored_;
  std::unique_ptr<PackedFormat> format_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Source> matrices_;
};

}  // namespace

std::string read_word(const Config& config, const std::string& key, const std::string& fallback) {
  std::string text = config.get(key, fallback);
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

void check_groups_in_order(const Checkpoint& stored, const std::string& name, const CodedSource& matrix) {
  if (!stored.has_tensor(name)) return;
  std::vector<std::int32_t> groups(matrix.columns());
  stored.integers(name, {matrix.columns()})->read(0, matrix.columns(), groups.data());
  for (std::int64_t column = 0; column < matrix.columns(); ++column) {
    if (groups[column] != column / matrix.group()) {
      throw CheckpointError(name + " reorders its inputs: desc_act = true and actorder = group are not supported");
    }
  }
}

void check_quantization(const Config& quantization) { read_format(quantization); }

std::unique_ptr<Checkpoint> open_quantised(const std::filesystem::path& folder, const Config& quantization) {
  std::unique_ptr<PackedFormat> format = read_format(quantization);
  return std::make_unique<QuantisedCheckpoint>(open_safetensors(folder), std::move(format));
}

}  // namespace windlass
