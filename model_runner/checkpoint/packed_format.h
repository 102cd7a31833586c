// A way of storing quantised matrices in safetensors. Each is one file, and one line of quantised_checkpoint.cpp.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

class PackedFormat {
 public:
  virtual ~PackedFormat() = default;
  // [outputs, inputs]. Empty unless the module is stored packed.
  virtual std::optional<TensorShape> unpacked_shape(const Checkpoint& stored, const std::string& module) const = 0;
  virtual std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                                  const TensorShape& shape) const = 0;
  // What the config alone says that a decoder's projection is stored as. Empty for floats.
  virtual std::optional<Coding> coding_of(const std::string& module) const = 0;
  // Whether it has integers that were calibrated for activations of 16 bits, which then keep as many unless asked.
  virtual bool is_weight_only() const { return false; }
  // The rows and columns under one scale, if the config gives them.
  virtual std::vector<std::int64_t> block() const { return {}; }

  // For experts that are packed as one tensor: as Checkpoint's `stored_shape` and `transposed`.
  virtual std::optional<TensorShape> stack_shape(const Checkpoint& /*stored*/, const std::string& /*name*/) const {
    return {};
  }
  virtual std::shared_ptr<const CodedSource> open_stack(const Checkpoint& /*stored*/, const std::string& /*name*/,
                                                        const TensorShape& /*shape*/, const Bands& /*bands*/) const {
    return nullptr;
  }
};

// Each takes `quantization_config`, and refuses by name what it does not read.
std::unique_ptr<PackedFormat> read_packed_format(const Config& config);
std::unique_ptr<PackedFormat> awq_format(const Config& config);
std::unique_ptr<PackedFormat> gptq_format(const Config& config);
std::unique_ptr<PackedFormat> fp8_format(const Config& config);
std::unique_ptr<PackedFormat> mxfp4_format(const Config& config);
std::unique_ptr<PackedFormat> compressed_tensors_format(const Config& config);
std::unique_ptr<PackedFormat> modelopt_format(const Config& config);

inline constexpr std::int64_t kCodesPerWord = 8;

inline std::uint8_t nibble(std::uint32_t word, std::int64_t index) { return word >> (4 * index) & 0xfU; }

// Throws unless the tensor, if it is stored, puts each column in the group where it lies.
void check_groups_in_order(const Checkpoint& stored, const std::string& name, const CodedSource& matrix);

// In lower case, as transformers compares it.
std::string read_word(const Config& config, const std::string& key, const std::string& fallback);

}  // namespace windlass
