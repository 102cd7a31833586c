// AWQ and GPTQ checkpoints. Both hold a matrix [outputs, inputs] transposed, with eight 4-bit values to a word:
//
//            qweight                 qzeros                  scales
//   AWQ      [inputs, outputs / 8]   [groups, outputs / 8]   [groups, outputs]
//   GPTQ     [inputs / 8, outputs]   [groups, outputs / 8]   [groups, outputs]
//
// From a word's lowest bits up, AWQ has outputs 0, 2, 4, 6, 1, 3, 5, 7; GPTQ counts in order.
#include <algorithm>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/packed_format.h"

namespace windlass {
namespace {

using Source = std::shared_ptr<const WeightSource>;

struct Format {
  bool awq = false;
  std::int64_t group = 0;          // -1 means a whole row
  std::uint32_t zero_offsets = 0;  // GPTQ's first format took 1 from each zero, as one subtraction from the word
};

Format read_format(const Config& config, bool awq) {
  if (config.get<std::int64_t>("bits", 4) != 4) config.refuse("bits", "is not supported: only 4 is");
  config.require<std::string>("pack_dtype", "int32");
  if (!config.child("dynamic").empty()) config.refuse("dynamic", "is not supported");

  Format format{.awq = awq, .group = config.get<std::int64_t>("group_size", 128)};
  if (format.group != -1 &&
      (format.group <= 0 || format.group > Config::kMaxSize || format.group % kQuantisedGroup != 0)) {
    config.refuse("group_size", "is not supported: it must be -1 or a multiple of 32");
  }
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (!config.has(key) || (!format.awq && key == std::string_view("version"))) continue;
    const std::string layout = read_word(config, key, "");
    if (format.awq ? layout != "gemm" : layout != "gptq" && layout != "gptq_v2") {
      config.refuse(key, format.awq ? "is not supported: only gemm is" : "is not supported: only gptq and gptq_v2 are");
    }
  }
  if (format.awq) {
    config.require("zero_point", true);
  } else if (read_word(config, "checkpoint_format", config.get<std::string>("format", "gptq")) == "gptq") {
    format.zero_offsets = 0x11111111;
  }
  return format;
}

class PackedMatrix final : public CodedSource {
 public:
  PackedMatrix(const Checkpoint& stored, const std::string& module, const TensorShape& shape, const Format& format)
      : CodedSource(shape[1],
                    coding::grouped(coding::kQ4, static_cast<int>(format.group == -1 ? shape[1] : format.group))),
        format_(format),
        outputs_(shape[0]) {
    if (outputs_ % kCodesPerWord != 0 || columns() % kQuantisedGroup != 0) {
      throw CheckpointError(module + " is not supported in 4 bits: outputs must divide by 8 and inputs by 32");
    }
    const std::int64_t groups = ceil_div(columns(), group());
    codes_ = stored.integers(module + ".qweight", format.awq ? TensorShape{columns(), outputs_ / kCodesPerWord}
                                                             : TensorShape{columns() / kCodesPerWord, outputs_});
    zeros_ = stored.integers(module + ".qzeros", {groups, outputs_ / kCodesPerWord});
    scales_ = stored.tensor(module + ".scales", {groups, outputs_});
    check_groups_in_order(stored, module + ".g_idx", *this);
  }

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    const std::int64_t stride = to.groups * to.group;
    read_across_outputs(*zeros_, to.groups, format_.zero_offsets, first, count, &to.zeros[place * to.groups],
                        to.groups);
    read_scales(first, count, &to.scales[place * to.groups], to.groups);
    if (format_.awq) {
      read_across_outputs(*codes_, columns(), 0, first, count, &to.codes[place * stride], stride);
    } else {
      read_across_inputs(first, count, &to.codes[place * stride], stride);
    }
    for (std::int64_t row = place; row < place + count; ++row) {
      std::fill_n(to.codes.begin() + row * stride + columns(), stride - columns(), to.zeros[(row + 1) * to.groups - 1]);
    }
  }

 private:
  // From words [lines, outputs / 8] to bytes [outputs][lines].
  void read_across_outputs(const WeightSource& source, std::int64_t lines, std::uint32_t offsets, std::int64_t first,
                           std::int64_t count, std::uint8_t* to, std::int64_t stride) const {
    const std::int64_t width = ceil_div(first + count, kCodesPerWord) - first / kCodesPerWord;
    std::vector<std::uint32_t> words(lines * width);
    for (std::int64_t line = 0; line < lines; ++line) {
      source.read((line * outputs_ + first) / kCodesPerWord, width, &words[line * width]);
    }
    for (std::int64_t row = 0; row < count; ++row) {
      const std::int64_t output = (first + row) % kCodesPerWord;
      const std::int64_t index = format_.awq ? output / 2 + output % 2 * 4 : output;
      const std::uint32_t* column = &words[(first % kCodesPerWord + row) / kCodesPerWord];
      for (std::int64_t line = 0; line < lines; ++line)
        to[row * stride + line] = nibble(column[line * width] + offsets, index);
    }
  }

  // From words [inputs / 8, outputs] to bytes [outputs][inputs].
  void read_across_inputs(std::int64_t first, std::int64_t count, std::uint8_t* to, std::int64_t stride) const {
    std::vector<std::uint32_t> words(count);
    for (std::int64_t line = 0; line < columns() / kCodesPerWord; ++line) {
      codes_->read(line * outputs_ + first, count, words.data());
      for (std::int64_t row = 0; row < count; ++row) {
        for (std::int64_t i = 0; i < kCodesPerWord; ++i)
          to[row * stride + line * kCodesPerWord + i] = nibble(words[row], i);
      }
    }
  }

  void read_scales(std::int64_t first, std::int64_t count, std::uint16_t* to, std::int64_t groups) const {
    std::vector<float> stored(count);
    std::vector<std::uint16_t> halves(count);
    for (std::int64_t group = 0; group < groups; ++group) {
      scales_->read(group * outputs_ + first, count, stored.data());
      convert(stored.data(), scales_->stored_type(), halves.data(), DType::f16, count);
      for (std::int64_t row = 0; row < count; ++row) to[row * groups + group] = halves[row];
    }
  }

  Format format_;
  std::int64_t outputs_;
  Source codes_;
  Source zeros_;
  Source scales_;
};

class TransposedFormat final : public PackedFormat {
 public:
  explicit TransposedFormat(const Format& format) : format_(format) {}

  bool is_weight_only() const override { return true; }

  std::optional<Coding> coding_of(const std::string& module) const override {
    if (module == "lm_head") return {};
    return coding::grouped(coding::kQ4, format_.group == -1 ? kQuantisedGroup : static_cast<int>(format_.group));
  }

  std::optional<TensorShape> unpacked_shape(const Checkpoint& stored, const std::string& module) const override {
    const TensorShape words = stored.stored_shape(module + ".qweight").value_or(TensorShape{});
    if (words.size() != 2) return {};
    return format_.awq ? TensorShape{words[1] * kCodesPerWord, words[0]}
                       : TensorShape{words[1], words[0] * kCodesPerWord};
  }

  std::shared_ptr<const CodedSource> open(const Checkpoint& stored, const std::string& module,
                                          const TensorShape& shape) const override {
    return std::make_shared<PackedMatrix>(stored, module, shape, format_);
  }

 private:
  Format format_;
};

}  // namespace

std::unique_ptr<PackedFormat> awq_format(const Config& config) {
  return std::make_unique<TransposedFormat>(read_format(config, true));
}

std::unique_ptr<PackedFormat> gptq_format(const Config& config) {
  return std::make_unique<TransposedFormat>(read_format(config, false));
}

}  // namespace windlass
