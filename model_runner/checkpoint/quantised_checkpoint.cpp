// AWQ and GPTQ checkpoints. Both hold a matrix [outputs, inputs] transposed, with eight 4-bit values to a word:
//
//            qweight                 qzeros                  scales
//   AWQ      [inputs, outputs / 8]   [groups, outputs / 8]   [groups, outputs]
//   GPTQ     [inputs / 8, outputs]   [groups, outputs / 8]   [groups, outputs]
//
// From a word's lowest bits up, AWQ has outputs 0, 2, 4, 6, 1, 3, 5, 7; GPTQ counts in order.
#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"

namespace windlass {
namespace {

constexpr std::int64_t kPerWord = 8;
constexpr std::string_view kWeightSuffix = ".weight";

using Source = std::shared_ptr<const WeightSource>;

struct Format {
  bool awq = false;
  std::int64_t group = 0;          // -1 means a whole row
  std::uint32_t zero_offsets = 0;  // GPTQ's first format took 1 from each zero, as one subtraction from the word
};

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

Format read_format(const Config& config) {
  const std::string method = lower_case(config.get<std::string>("quant_method"));
  if (method != "awq" && method != "gptq") config.refuse("quant_method", "is not supported: only awq and gptq are");
  if (config.get<std::int64_t>("bits", 4) != 4) config.refuse("bits", "is not supported: only 4 is");
  config.require<std::string>("pack_dtype", "int32");
  if (!config.child("dynamic").empty()) config.refuse("dynamic", "is not supported");

  Format format{.awq = method == "awq", .group = config.get<std::int64_t>("group_size", 128)};
  if (format.group != -1 &&
      (format.group <= 0 || format.group > Config::kMaxSize || format.group % kQuantisedGroup != 0)) {
    config.refuse("group_size", "is not supported: it must be -1 or a multiple of 32");
  }
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (!config.has(key) || (!format.awq && key == std::string_view("version"))) continue;
    const std::string layout = lower_case(config.get<std::string>(key));
    if (format.awq ? layout != "gemm" : layout != "gptq" && layout != "gptq_v2") {
      config.refuse(key, format.awq ? "is not supported: only gemm is" : "is not supported: only gptq and gptq_v2 are");
    }
  }
  if (format.awq) {
    config.require("zero_point", true);
  } else if (lower_case(config.get("checkpoint_format", config.get<std::string>("format", "gptq"))) == "gptq") {
    format.zero_offsets = 0x11111111;
  }
  return format;
}

class PackedMatrix final : public CodedSource {
 public:
  PackedMatrix(const Checkpoint& stored, const std::string& module, const TensorShape& shape, const Format& format)
      : CodedSource(shape[1], static_cast<int>(format.group == -1 ? shape[1] : format.group)),
        format_(format),
        outputs_(shape[0]) {
    if (outputs_ % kPerWord != 0 || columns() % kQuantisedGroup != 0) {
      throw CheckpointError(module + " is not supported in 4 bits: outputs must divide by 8 and inputs by 32");
    }
    const std::int64_t groups = ceil_div(columns(), group());
    codes_ = stored.integers(module + ".qweight", format.awq ? TensorShape{columns(), outputs_ / kPerWord}
                                                             : TensorShape{columns() / kPerWord, outputs_});
    zeros_ = stored.integers(module + ".qzeros", {groups, outputs_ / kPerWord});
    scales_ = stored.tensor(module + ".scales", {groups, outputs_});
    if (stored.has_tensor(module + ".g_idx")) check_groups_in_order(stored, module + ".g_idx");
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
  static std::uint8_t nibble(std::uint32_t word, std::int64_t index) { return word >> (4 * index) & 0xfU; }

  void check_groups_in_order(const Checkpoint& stored, const std::string& name) const {
    std::vector<std::int32_t> groups(columns());
    stored.integers(name, {columns()})->read(0, columns(), groups.data());
    for (std::int64_t column = 0; column < columns(); ++column) {
      if (groups[column] != column / group()) {
        throw CheckpointError(name + " reorders its inputs: GPTQ with desc_act = true is not supported");
      }
    }
  }

  // From words [lines, outputs / 8] to bytes [outputs][lines].
  void read_across_outputs(const WeightSource& source, std::int64_t lines, std::uint32_t offsets, std::int64_t first,
                           std::int64_t count, std::uint8_t* to, std::int64_t stride) const {
    const std::int64_t width = ceil_div(first + count, kPerWord) - first / kPerWord;
    std::vector<std::uint32_t> words(lines * width);
    for (std::int64_t line = 0; line < lines; ++line) {
      source.read((line * outputs_ + first) / kPerWord, width, &words[line * width]);
    }
    for (std::int64_t row = 0; row < count; ++row) {
      const std::int64_t output = (first + row) % kPerWord;
      const std::int64_t index = format_.awq ? output / 2 + output % 2 * 4 : output;
      const std::uint32_t* column = &words[(first % kPerWord + row) / kPerWord];
      for (std::int64_t line = 0; line < lines; ++line)
        to[row * stride + line] = nibble(column[line * width] + offsets, index);
    }
  }

  // From words [inputs / 8, outputs] to bytes [outputs][inputs].
  void read_across_inputs(std::int64_t first, std::int64_t count, std::uint8_t* to, std::int64_t stride) const {
    std::vector<std::uint32_t> words(count);
    for (std::int64_t line = 0; line < columns() / kPerWord; ++line) {
      codes_->read(line * outputs_ + first, count, words.data());
      for (std::int64_t row = 0; row < count; ++row) {
        for (std::int64_t i = 0; i < kPerWord; ++i) to[row * stride + line * kPerWord + i] = nibble(words[row], i);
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

class QuantisedCheckpoint final : public Checkpoint {
 public:
  QuantisedCheckpoint(std::unique_ptr<Checkpoint> stored, const Format& format)
      : stored_(std::move(stored)), format_(format) {}

  DType type() const override { return stored_->type(); }
  bool has_module(const std::string& name) const override { return stored_->has_module(name); }

  Source tensor(const std::string& name, const TensorShape& shape) const override {
    const std::string module = packed_module(name);
    if (shape.size() != 2 || module.empty()) return stored_->tensor(name, shape);
    const std::scoped_lock lock(mutex_);
    Source& source = matrices_[module];
    if (!source) source = std::make_shared<PackedMatrix>(*stored_, module, shape, format_);
    return source;
  }

  std::optional<TensorShape> stored_shape(const std::string& name) const override {
    const std::string module = packed_module(name);
    if (module.empty()) return stored_->stored_shape(name);
    const TensorShape words = stored_->stored_shape(module + ".qweight").value_or(TensorShape{});
    if (words.size() != 2) return {};
    return format_.awq ? TensorShape{words[1] * kPerWord, words[0]} : TensorShape{words[1], words[0] * kPerWord};
  }

  Source transposed(const std::string& name, const TensorShape& shape, const Bands& bands) const override {
    return stored_->transposed(name, shape, bands);
  }

 private:
  // Empty unless `name` is the weight of a module that is stored packed.
  std::string packed_module(const std::string& name) const {
    if (!name.ends_with(kWeightSuffix)) return {};
    const std::string module = name.substr(0, name.size() - kWeightSuffix.size());
    return stored_->has_tensor(module + ".qweight") ? module : "";
  }

  std::unique_ptr<Checkpoint> stored_;
  Format format_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Source> matrices_;
};

}  // namespace

void check_quantization(const Config& quantization) { read_format(quantization); }

std::unique_ptr<Checkpoint> open_quantised(const std::filesystem::path& folder, const Config& quantization) {
  const Format format = read_format(quantization);
  return std::make_unique<QuantisedCheckpoint>(open_safetensors(folder), format);
}

}  // namespace windlass
