// A way of storing quantised matrices in safetensors. Each is one file, and one line of quantised_checkpoint.cpp.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

class PackedFormat {
 public:
  virtual ~PackedFormat() = default;
  // The tensor of a module that is there exactly if the module is packed, such as ".qweight".
  virtual const char* codes_suffix() const = 0;
  // From the shape of that tensor, a matrix, to [outputs, inputs].
  virtual TensorShape unpacked_shape(const TensorShape& codes) const = 0;
  virtual std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                                  const TensorShape& shape) const = 0;
};

// Each takes `quantization_config`, and refuses by name what it does not read.
std::unique_ptr<PackedFormat> awq_format(const Config& config);
std::unique_ptr<PackedFormat> gptq_format(const Config& config);
std::unique_ptr<PackedFormat> compressed_tensors_format(const Config& config);

inline constexpr std::int64_t kCodesPerWord = 8;

inline std::uint8_t nibble(std::uint32_t word, std::int64_t index) { return word >> (4 * index) & 0xfU; }

// Throws unless the tensor, if it is stored, puts each column in the group where it lies.
void check_groups_in_order(const Checkpoint& stored, const std::string& name, const CodedSource& matrix);

// In lower case, as transformers compares it.
std::string read_word(const Config& config, const std::string& key, const std::string& fallback);

}  // namespace windlass
