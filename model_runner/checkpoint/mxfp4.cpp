// gpt-oss's `mxfp4`. Only the experts are packed, all of a layer's together:
//
//   NAME_blocks [experts, outputs, inputs / 32, 16]   NAME_scales [experts, outputs, inputs / 32]
#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/scaled_matrix.h"

namespace windlass {
namespace {

class Mxfp4 final : public PackedFormat {
 public:
  std::optional<TensorShape> unpacked_shape(const Checkpoint& /*stored*/,
                                            const std::string& /*module*/) const override {
    return {};
  }
  std::shared_ptr<const CodedSource> open(const Checkpoint& /*stored*/, const std::string& /*module*/,
                                          const TensorShape& /*shape*/) const override {
    return nullptr;
  }

  std::optional<Coding> coding_of(const std::string& module) const override {
    return module.find(".experts.") == std::string::npos ? std::nullopt : std::optional(coding::table(Levels::fp4));
  }

  // That of the tensor in floats, which is stored transposed.
  std::optional<TensorShape> stack_shape(const Checkpoint& stored, const std::string& name) const override {
    const TensorShape blocks = stored.stored_shape(name + "_blocks").value_or(TensorShape{});
    if (blocks.size() != 4) return {};
    return TensorShape{blocks[0], blocks[2] * kQuantisedGroup, blocks[1]};
  }

  std::shared_ptr<const CodedSource> open_stack(const Checkpoint& stored, const std::string& name,
                                                const TensorShape& shape, const Bands& bands) const override {
    const std::optional<RawTensor> scales = stored.raw(name + "_scales");
    if (!scales) throw CheckpointError(name + "_blocks has no " + name + "_scales beside it");
    return open_scaled({.rows = shape[0] * shape[2],
                        .columns = shape[1],
                        .kind = ScaledMatrix::Codes::e2m1,
                        .codes = stored.raw(name + "_blocks").value(),
                        .scales = *scales,
                        .block_columns = kQuantisedGroup,
                        .interleaved_rows = bands.interleaved ? bands.rows : 0});
  }
};

}  // namespace

std::unique_ptr<PackedFormat> mxfp4_format(const Config& /*config*/) { return std::make_unique<Mxfp4>(); }

}  // namespace windlass
