// compressed-tensors, and ModelOpt, whose config has the same groups. Most of their matrices are a ScaledMatrix. The
// rest are 4-bit integers: a word has eight, from its lowest bits up, and both codes and zeros are stored plus 8.
//
//   weight_packed           weight_zero_point, if asymmetric   weight_scale
//   [outputs, inputs / 8]   [outputs / 8, groups]              [outputs, groups]
#include <algorithm>

#include "model_runner/checkpoint/module_patterns.h"
#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/scaled_matrix.h"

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
      : CodedSource(shape[1], coding::grouped(coding::kQ4, group_of(stored, module, shape[1]))),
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

Coding read_coding(const Config& weights) {
  const bool is_integer = read_word(weights, "type", "int") == "int";
  if (!is_integer) weights.require<std::string>("type", "float");
  const auto bits = weights.get<std::int64_t>("num_bits", 8);
  if (bits != 4 && bits != 8) weights.refuse("num_bits", "is not supported: only 4 and 8 are");
  if (!is_integer || bits == 8) weights.require("symmetric", true);
  const int group = weights.get<std::int64_t>("group_size", -1) == -1 ? kQuantisedGroup : weights.size("group_size");
  if (!is_integer && bits == 4) {
    if (group != 16 && group != 32) weights.refuse("group_size", "is not supported: it must be 16 or 32");
    return coding::table(Levels::fp4, group);
  }
  if (group % kQuantisedGroup != 0) weights.refuse("group_size", "is not supported: it must be a multiple of 32");
  if (bits == 8) return is_integer ? coding::kQ8 : coding::kFp8In128;
  const std::string strategy = read_word(weights, "strategy", "group");
  if (strategy != "group" && strategy != "channel")
    weights.refuse("strategy", "is not supported in 4 bits: only group and channel are");
  return coding::grouped(coding::kQ4, group);
}

class Schemes final : public PackedFormat {
 public:
  explicit Schemes(const Config& config) : is_ignored_(read_module_patterns(config, "ignore")) {
    const Config groups = config.child("config_groups");
    for (const std::string& name : groups.keys()) {
      const Config weights = groups.child(name).child("weights");
      if (weights.empty()) continue;
      schemes_.push_back({read_module_patterns(groups.child(name), "targets"), read_coding(weights)});
      is_weight_only_ &=
          schemes_.back().coding.levels == Levels::integers && groups.child(name).child("input_activations").empty();
      block_ = weights.get("block_structure", block_);
    }
  }

  std::optional<TensorShape> unpacked_shape(const Checkpoint& stored, const std::string& module) const override {
    const std::optional<ScaledMatrix> matrix = find_scaled(stored, module);
    if (!matrix) return {};
    return TensorShape{matrix->rows, matrix->columns * (has_nibbles(*matrix, module) ? 2 : 1)};
  }

  std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                          const TensorShape& shape) const override {
    ScaledMatrix matrix = find_scaled(stored, module).value();
    if (has_nibbles(matrix, module)) return std::make_shared<PackedRows>(stored, module, shape);
    for (const char* part : {".pre_quant_scale", ".weight_g_idx"}) {  // these would change the inputs
      if (stored.has_tensor(module + part)) throw CheckpointError(module + part + " is not supported");
    }
    fit_blocks(matrix, block_);
    return open_scaled(matrix);
  }

  std::optional<Coding> coding_of(const std::string& module) const override {
    const auto found = std::ranges::find_if(schemes_, [&](const Scheme& scheme) { return scheme.targets(module); });
    return found == schemes_.end() || is_ignored_(module) ? std::nullopt : std::optional(found->coding);
  }

  bool is_weight_only() const override { return is_weight_only_ && !schemes_.empty(); }
  std::vector<std::int64_t> block() const override { return block_; }

 private:
  struct Scheme {
    std::function<bool(const std::string&)> targets;
    Coding coding;
  };

  // Words hold integers of 4 bits or of 8. Where the config has both, the module's group says which.
  bool has_nibbles(const ScaledMatrix& matrix, const std::string& module) const {
    const auto has = [&](auto is_it) { return std::ranges::any_of(schemes_, is_it, &Scheme::coding); };
    if (matrix.kind != ScaledMatrix::Codes::offset_int8) return false;
    if (!has([](const Coding& coding) { return coding == coding::kQ8; })) return true;
    return has([](const Coding& coding) { return coding.zeros == Zeros::whole; }) && coding_of(module) != coding::kQ8;
  }

  bool is_weight_only_ = true;
  std::function<bool(const std::string&)> is_ignored_;
  std::vector<Scheme> schemes_;
  std::vector<std::int64_t> block_;
};

void check_format(const Config& config) {
  constexpr std::array kKnown{"pack-quantized",       "int-quantized",        "float-quantized", "naive-quantized",
                              "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"};
  if (std::ranges::count(kKnown, read_word(config, "format", kKnown[0])) == 0)
    config.refuse("format", "is not supported");
}

}  // namespace

// The config's scales and types for activations and the KV cache are not used.
std::unique_ptr<PackedFormat> compressed_tensors_format(const Config& config) {
  check_format(config);
  if (!config.child("transform_config").empty()) config.refuse("transform_config", "is not supported");
  config.child("sparsity_config").require<std::string>("format", "dense");
  const Config groups = config.child("config_groups");
  for (const std::string& name : groups.keys()) check_format(groups.child(name));
  return std::make_unique<Schemes>(config);
}

std::unique_ptr<PackedFormat> modelopt_format(const Config& config) {
  const std::string algorithm = read_word(config, "quant_algo", "fp8");
  if (algorithm.find("awq") != std::string::npos || algorithm.find("int") != std::string::npos)
    config.refuse("quant_algo", "is not supported: only FP8 and NVFP4 are");
  return std::make_unique<Schemes>(config);
}

}  // namespace windlass
