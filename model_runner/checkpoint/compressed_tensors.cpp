// compressed-tensors' `pack-quantized` matrices, in 4 bits. A word has eight values, from its lowest bits up, and both
// codes and zeros are stored plus 8:
//
//   weight_packed           weight_zero_point, if asymmetric   weight_scale
//   [outputs, inputs / 8]   [outputs / 8, groups]              [outputs, groups]
#include <algorithm>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/packed_format.h"

namespace windlass {
namespace {

constexpr std::uint8_t kSymmetricZero = 8;

// Modules may differ in it, so their tensors decide.
int group_of(const Checkpoint& stored, const std::string& module, std::int64_t columns) {
  const TensorShape scales = stored.stored_shape(module + ".weight_scale").value_or(TensorShape{});
  const std::int64_t groups = scales.size() == 2 ? scales[1] : 0;
  if (groups <= 0 || columns % groups != 0 || columns / groups % kQuantisedGroup != 0) {
    throw CheckpointError(module + ".weight_scale must cut each row into equal groups, of a multiple of 32");
  }
  return static_cast<int>(columns / groups);
}

class PackedRows final : public CodedSource {
 public:
  PackedRows(const Checkpoint& stored, const std::string& module, const TensorShape& shape)
      : CodedSource(shape[1], group_of(stored, module, shape[1])),
        codes_(stored.integers(module + ".weight_packed", {shape[0], columns() / kCodesPerWord})),
        scales_(stored.tensor(module + ".weight_scale", {shape[0], groups()})) {
    if (const std::string name = module + ".weight_zero_point"; stored.has_tensor(name)) {
      zeros_ = stored.integers(name, {ceil_div(shape[0], kCodesPerWord), groups()});
    }
    check_groups_in_order(stored, module + ".weight_g_idx", *this);
  }

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    std::vector<std::uint32_t> words(count * columns() / kCodesPerWord);
    codes_->read(first * columns() / kCodesPerWord, std::ssize(words), words.data());
    std::uint8_t* code = &to.codes[place * columns()];
    for (const std::uint32_t word : words) {
      for (std::int64_t index = 0; index < kCodesPerWord; ++index) *code++ = nibble(word, index);
    }

    std::vector<float> stored(count * groups());
    scales_->read(first * groups(), std::ssize(stored), stored.data());
    convert(stored.data(), scales_->stored_type(), &to.scales[place * groups()], DType::f16, stored.size());
    read_zeros(first, count, &to.zeros[place * groups()]);
  }

 private:
  std::int64_t groups() const { return columns() / group(); }

  void read_zeros(std::int64_t first, std::int64_t count, std::uint8_t* to) const {
    std::fill_n(to, count * groups(), kSymmetricZero);
    std::vector<std::uint32_t> words(groups());
    for (std::int64_t row = first; zeros_ && row < first + count; ++row) {
      if (row == first || row % kCodesPerWord == 0)
        zeros_->read(row / kCodesPerWord * groups(), groups(), words.data());
      for (const std::uint32_t word : words) *to++ = nibble(word, row % kCodesPerWord);
    }
  }

  std::shared_ptr<const WeightSource> codes_;
  std::shared_ptr<const WeightSource> scales_;
  std::shared_ptr<const WeightSource> zeros_;
};

class PackQuantized final : public PackedFormat {
 public:
  const char* codes_suffix() const override { return ".weight_packed"; }
  TensorShape unpacked_shape(const TensorShape& words) const override { return {words[0], words[1] * kCodesPerWord}; }

  std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                          const TensorShape& shape) const override {
    return std::make_shared<PackedRows>(stored, module, shape);
  }
};

void check_scheme(const Config& scheme) {
  scheme.require<std::string>("format", "pack-quantized");
  const Config weights = scheme.child("weights");
  weights.require<std::string>("type", "int");
  if (weights.get<std::int64_t>("num_bits", 8) != 4) weights.refuse("num_bits", "is not supported: only 4 is");
  const std::string strategy = read_word(weights, "strategy", "group");
  if (strategy != "group" && strategy != "channel")
    weights.refuse("strategy", "is not supported: only group and channel are");
  if (strategy == "group" && weights.size("group_size", kQuantisedGroup) % kQuantisedGroup != 0) {
    weights.refuse("group_size", "is not supported: it must be a multiple of 32");
  }
}

}  // namespace

// Activations and the KV cache keep their 16 bits, whatever the config would round them to.
std::unique_ptr<PackedFormat> compressed_tensors_format(const Config& config) {
  if (read_word(config, "format", "") != "pack-quantized")
    config.refuse("format", "is not supported: only pack-quantized is");
  if (!config.child("transform_config").empty()) config.refuse("transform_config", "is not supported");
  config.child("sparsity_config").require<std::string>("format", "dense");
  const Config schemes = config.child("config_groups");
  for (const std::string& name : schemes.keys()) check_scheme(schemes.child(name));
  return std::make_unique<PackQuantized>();
}

}  // namespace windlass
