// A checkpoint whose packed matrices appear under their usual names.
#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/scaled_matrix.h"

namespace windlass {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

using Source = std::shared_ptr<const WeightSource>;

class QuantisedCheckpoint final : public Checkpoint {
 public:
  QuantisedCheckpoint(std::unique_ptr<Checkpoint> stored, std::unique_ptr<PackedFormat> format)
      : stored_(std::move(stored)), format_(std::move(format)) {}

  DType type() const override { return stored_->type(); }
  bool has_module(const std::string& name) const override { return stored_->has_module(name); }

  Source tensor(const std::string& name, const TensorShape& shape) const override {
    if (Source experts = fp8_stack(name, shape, {})) return experts;
    const std::optional<TensorShape> unpacked = unpacked_shape(name);
    if (!unpacked) return stored_->tensor(name, shape);
    return once(name, *unpacked, shape, [&] { return format_->open(*stored_, module_of(name), shape); });
  }

  std::optional<TensorShape> stored_shape(const std::string& name) const override {
    for (const auto& shape : {unpacked_shape(name), format_->stack_shape(*stored_, name)}) {
      if (shape) return shape;
    }
    return stored_->stored_shape(name);
  }

  Source transposed(const std::string& name, const TensorShape& shape, const Bands& bands) const override {
    if (Source experts = fp8_stack(name, shape, bands)) return experts;
    const std::optional<TensorShape> unpacked = format_->stack_shape(*stored_, name);
    if (!unpacked) return stored_->transposed(name, shape, bands);
    return once(name, *unpacked, shape, [&] { return format_->open_stack(*stored_, name, shape, bands); });
  }

 private:
  static std::string module_of(const std::string& name) { return name.substr(0, name.size() - kWeightSuffix.size()); }

  std::optional<TensorShape> unpacked_shape(const std::string& name) const {
    return name.ends_with(kWeightSuffix) ? format_->unpacked_shape(*stored_, module_of(name)) : std::nullopt;
  }

  Source fp8_stack(const std::string& name, const TensorShape& shape, const std::optional<Bands>& bands) const {
    const std::optional<ScaledMatrix> stack = find_scaled_stack(*stored_, name, format_->block(), bands);
    return stack ? once(name, stack->codes.shape, shape, [&] { return open_scaled(*stack); }) : nullptr;
  }

  Source once(const std::string& name, const TensorShape& unpacked, const TensorShape& wanted,
              const std::function<Source()>& open) const {
    const std::scoped_lock lock(mutex_);
    Source& source = matrices_[name];
    if (!source) source = open();
    if (unpacked != wanted) {
      throw CheckpointError(name + " unpacks to " + to_string(unpacked) + ", but should be " + to_string(wanted) +
                            ", by config.json");
    }
    return source;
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

std::unique_ptr<PackedFormat> read_packed_format(const Config& config) {
  const std::string method = read_word(config, "quant_method", "");
  if (method == "awq") return awq_format(config);
  if (method == "gptq") return gptq_format(config);
  if (method == "fp8") return fp8_format(config);
  if (method == "mxfp4") return mxfp4_format(config);
  if (method == "compressed-tensors") return compressed_tensors_format(config);
  if (method == "modelopt") return modelopt_format(config);
  config.refuse("quant_method", "is not supported: only awq, compressed-tensors, fp8, gptq, modelopt and mxfp4 are");
}

Config stored_quantization(const Config& config) {
  return config.child("text_config").over(config).child("quantization_config");
}

std::unique_ptr<Checkpoint> open_quantised(const std::filesystem::path& folder, const Config& quantization) {
  std::unique_ptr<PackedFormat> format = read_packed_format(quantization);
  return std::make_unique<QuantisedCheckpoint>(open_safetensors(folder), std::move(format));
}

}  // namespace windlass
