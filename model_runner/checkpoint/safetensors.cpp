#include "model_runner/checkpoint/safetensors.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/file.h"
#include "model_runner/checkpoint/transposed_source.h"

namespace windlass {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct StoredTensor {
  Config entry;
  TensorShape shape;
  std::int64_t elements = 0;
  std::shared_ptr<const WeightSource> source;  // null for a type that is not read, which matters only if it is needed
};
using Tensors = std::map<std::string, StoredTensor>;

std::optional<DType> element_type(const std::string& name) {
  if (name == "BF16") return DType::bf16;
  if (name == "F16") return DType::f16;
  if (name == "F32") return DType::f32;
  if (name == "I32") return DType::i32;
  if (name == "U8" || name == "I8" || name == "F8_E4M3" || name == "F8_E8M0") return DType::u8;
  return {};
}

std::string read_header(const File& file) {
  std::uint64_t length = 0;
  file.read(0, sizeof length, &length);
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw CheckpointError(file.name() + " is a Git LFS pointer, not the weights: run `git lfs pull`");
  }
  if (length > kMaxHeaderBytes) throw CheckpointError(file.name() + " is not a safetensors file");
  std::string header(length, '\0');
  file.read(sizeof length, length, header.data());
  return header;
}

StoredTensor locate(const Config& entry, const std::shared_ptr<const File>& file, std::int64_t data_offset) {
  StoredTensor tensor{entry, entry.get<TensorShape>("shape")};
  const auto range = entry.get<std::vector<std::int64_t>>("data_offsets");
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) entry.refuse("data_offsets", "is not a range");
  if (data_offset + range[1] > file->size()) entry.refuse("data_offsets", "lies past the end: the file is truncated");

  if (const std::optional<DType> type = element_type(entry.get<std::string>("dtype"))) {
    double bytes = size_of(*type);  // a double cannot wrap round
    for (const std::int64_t size : tensor.shape) bytes *= size < 0 ? NAN : static_cast<double>(size);
    if (bytes != static_cast<double>(range[1] - range[0])) entry.refuse("shape", "does not match its data_offsets");
    tensor.elements = (range[1] - range[0]) / size_of(*type);
    tensor.source = std::make_shared<FileRange>(file, data_offset + range[0], *type);
  }
  return tensor;
}

Tensors read_file(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string text = read_header(*file);
  const Config header = Config::parse(text, file->name());
  Tensors tensors;
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") tensors[name] = locate(header.child(name), file, sizeof(std::uint64_t) + text.size());
  }
  return tensors;
}

Tensors read_shards(const std::filesystem::path& index) {
  const Config places = Config::read(index).child("weight_map");
  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const std::string& name : places.keys()) {
    const auto shard = places.get<std::string>(name);
    if (shard.find('/') != std::string::npos) places.refuse(name, "must be a file in the same folder");
    if (!shards.contains(shard)) shards[shard] = read_file(index.parent_path() / shard);
    if (!tensors.insert(shards[shard].extract(name)).inserted) places.refuse(name, "does not hold that tensor");
  }
  return tensors;
}

class Safetensors final : public Checkpoint {
 public:
  Safetensors(std::string name, Tensors tensors) : name_(std::move(name)), tensors_(std::move(tensors)) {}

  DType type() const override {
    std::map<DType, std::int64_t> elements{{DType::f32, 0}};
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.source && is_float(tensor.source->stored_type()))
        elements[tensor.source->stored_type()] += tensor.elements;
    }
    return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
  }

  bool has_module(const std::string& name) const override {
    const auto next = tensors_.lower_bound(name + ".");
    return next != tensors_.end() && next->first.starts_with(name + ".");
  }

  std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const override {
    return find(name, shape, false);
  }

  std::optional<TensorShape> stored_shape(const std::string& name) const override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? std::nullopt : std::optional(found->second.shape);
  }

  std::shared_ptr<const WeightSource> transposed(const std::string& name, const TensorShape& shape,
                                                 const Bands& bands) const override {
    std::shared_ptr<const WeightSource> stored = tensor(name, shape);
    const std::scoped_lock lock(mutex_);
    auto& source = transposed_[name];
    if (!source) source = make_transposed_source(std::move(stored), shape[2], shape[1], bands);
    return source;
  }

  std::shared_ptr<const WeightSource> integers(const std::string& name, const TensorShape& shape) const override {
    return find(name, shape, true);
  }

  std::optional<RawTensor> raw(const std::string& name) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return {};
    const StoredTensor& tensor = found->second;
    if (!tensor.source) tensor.entry.refuse("dtype", "is not supported");
    return RawTensor{name, tensor.entry.get<std::string>("dtype"), tensor.shape, tensor.source};
  }

 private:
  std::shared_ptr<const WeightSource> find(const std::string& name, const TensorShape& shape, bool integers) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw CheckpointError(name_ + " lacks the tensor " + name);
    const StoredTensor& tensor = found->second;
    if (!tensor.source ||
        (integers ? tensor.source->stored_type() != DType::i32 : !is_float(tensor.source->stored_type()))) {
      tensor.entry.refuse("dtype", integers ? "should be I32" : "is not supported: weights must be BF16, F16 or F32");
    }
    if (tensor.shape != shape) tensor.entry.refuse("shape", "should be " + to_string(shape) + ", by config.json");
    return tensor.source;
  }

  std::string name_;
  Tensors tensors_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const WeightSource>> transposed_;
};

}  // namespace

std::string to_string(const TensorShape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::int64_t count_elements(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::map<std::string, FloatTensor> read_float_tensors(const std::filesystem::path& file) {
  const Tensors stored = read_file(file);
  const Safetensors checked(file, stored);
  std::map<std::string, FloatTensor> tensors;
  for (const auto& [name, tensor] : stored) tensors[name] = {tensor.shape, checked.tensor(name, tensor.shape)};
  return tensors;
}

std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (exists(single) || !exists(index)) return std::make_unique<Safetensors>(single, read_file(single));
  return std::make_unique<Safetensors>(index, read_shards(index));
}

}  // namespace windlass
