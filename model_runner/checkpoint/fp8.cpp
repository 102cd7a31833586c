// transformers' `fp8`: E4M3 weights with a scale for each block, or one for all. Activations keep their 16 bits, so
// their stored scales are not needed.
#include "model_runner/checkpoint/module_patterns.h"
#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/scaled_matrix.h"

namespace windlass {
namespace {

class Fp8 final : public PackedFormat {
 public:
  explicit Fp8(const Config& config)
      : block_(config.get<std::vector<std::int64_t>>("weight_block_size", {})),
        is_left_alone_(read_module_patterns(config, "modules_to_not_convert")) {
    config.require<std::string>("fmt", "e4m3");
    if (!block_.empty() && (block_.size() != 2 || block_[0] < 1 || block_[1] < 1 || block_[1] % kQuantisedGroup != 0))
      config.refuse("weight_block_size", "must be two sizes, the second a multiple of 32");
  }

  std::optional<TensorShape> unpacked_shape(const Checkpoint& stored, const std::string& module) const override {
    const std::optional<ScaledMatrix> matrix = find_scaled(stored, module);
    return matrix ? std::optional(TensorShape{matrix->rows, matrix->columns}) : std::nullopt;
  }

  std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                          const TensorShape& /*shape*/) const override {
    ScaledMatrix matrix = find_scaled(stored, module).value();
    fit_blocks(matrix, block_);
    return open_scaled(matrix);
  }

  std::optional<Coding> coding_of(const std::string& module) const override {
    if (module == "lm_head" || is_left_alone_(module)) return {};
    return coding::kFp8In128;
  }

  std::vector<std::int64_t> block() const override { return block_; }

 private:
  std::vector<std::int64_t> block_;
  std::function<bool(const std::string&)> is_left_alone_;
};

}  // namespace

std::unique_ptr<PackedFormat> fp8_format(const Config& config) { return std::make_unique<Fp8>(config); }

}  // namespace windlass
