#include "model_runner/gguf/tensor.h"

#include <algorithm>
#include <cstring>

namespace windlass::gguf {
namespace {

// Puts the items of each of `count` rows in order. An item is `bytes` long, and covers `width` columns.
void reorder_columns(void* rows, std::int64_t count, std::size_t bytes, const Order& order, std::int64_t width) {
  const std::size_t items = order.size() / width;
  std::vector<std::byte> stored(items * bytes);
  for (auto* row = static_cast<std::byte*>(rows); count > 0 && items > 0; --count, row += stored.size()) {
    std::memcpy(stored.data(), row, stored.size());
    for (std::size_t item = 0; item < items; ++item)
      std::memcpy(row + item * bytes, &stored[order[item * width] / width * bytes], bytes);
  }
}

}  // namespace

class Tensor::Floats final : public WeightSource {
 public:
  explicit Floats(Tensor tensor) : tensor_(std::move(tensor)) {}

  DType stored_type() const override { return tensor_.stored_.type->floats; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    const std::int64_t columns = tensor_.columns();
    const std::int64_t rows = ceil_div(first + count, columns) - first / columns;
    const std::size_t size = size_of(stored_type());
    std::vector<std::uint8_t> bytes = tensor_.read_rows(first / columns, rows);
    reorder_columns(bytes.data(), rows, size, tensor_.column_order_, 1);
    std::memcpy(to, &bytes[first % columns * size], count * size);
  }

 private:
  Tensor tensor_;
};

class Tensor::Codes final : public CodedSource {
 public:
  explicit Codes(const Tensor& tensor) : CodedSource(tensor.columns(), *tensor.stored_.type->coding), tensor_(tensor) {}

  bool has_finer_scales() const override {
    return tensor_.stored_.type->block_values > kQuantisedGroup || coding().zeros == Zeros::fractional;
  }

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    const Type& type = *tensor_.stored_.type;
    const std::vector<std::uint8_t> blocks = tensor_.read_rows(first, count);
    const std::int64_t start = place * to.groups;
    const std::int64_t groups_in_block = type.block_values / group();
    for (std::int64_t at = 0, index = start; at < std::ssize(blocks); at += type.block_bytes, index += groups_in_block)
      type.unpack(&blocks[at], to, index);

    const auto reorder = [&](auto& array, std::int64_t per_group) {
      if (array.empty()) return;
      reorder_columns(&array[start * per_group], count, per_group * sizeof array[0], tensor_.column_order_, group());
    };
    reorder(to.codes, group());
    reorder(to.scales, 1);
    reorder(to.zeros, 1);
    reorder(to.exact, 1);
    reorder(to.fractional_zeros, 1);
  }

 private:
  Tensor tensor_;
};

void Tensor::require(bool condition, const std::string& what) const {
  if (!condition) throw CheckpointError(stored_.file->name() + ": " + name_ + ", " + to_string(shape()) + ", " + what);
}

Tensor Tensor::slice(std::int64_t first, std::int64_t count) const {
  require(first >= 0 && count > 0 && first + count <= rows(), "has too few rows for the file's settings");
  Tensor part = *this;
  part.stored_.offset += first * stored_.row_bytes();
  part.stored_.shape = shape().size() == 1 ? TensorShape{count} : TensorShape{count, columns()};
  return part;
}

Tensor Tensor::with_rows(Order order) const {
  require(std::ssize(order) == rows(), "should have " + std::to_string(order.size()) + " rows");
  Tensor result = *this;
  if (!std::ranges::is_sorted(order)) result.row_order_ = std::move(order);
  return result;
}

Tensor Tensor::with_columns(Order order) const {
  require(std::ssize(order) == columns(), "should have " + std::to_string(order.size()) + " columns");
  const std::int64_t group = stored_.type->coding ? stored_.type->coding->group : 1;
  for (std::int64_t column = 0; column < columns(); ++column) {
    if (order[column] != order[column / group * group] / group * group + column % group)
      require(false, "has heads that are not whole groups of codes");
  }
  Tensor result = *this;
  if (!std::ranges::is_sorted(order)) result.column_order_ = std::move(order);
  return result;
}

// Rows move within a head or by whole heads, so one read mostly covers those wanted.
std::vector<std::uint8_t> Tensor::read_rows(std::int64_t first, std::int64_t count) const {
  constexpr std::int64_t kSpareRows = 256;
  const std::int64_t size = stored_.row_bytes();
  const auto read = [&](std::int64_t row, std::int64_t rows) {
    std::vector<std::uint8_t> bytes(rows * size);
    stored_.file->read(stored_.offset + row * size, bytes.size(), bytes.data());
    return bytes;
  };
  if (row_order_.empty()) return read(first, count);
  const std::span wanted = std::span(row_order_).subspan(first, count);
  const auto [lowest, highest] = std::ranges::minmax(wanted);
  const bool at_once = highest - lowest < count + kSpareRows;
  const std::vector<std::uint8_t> near = at_once ? read(lowest, highest - lowest + 1) : std::vector<std::uint8_t>();
  std::vector<std::uint8_t> bytes(count * size);
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(&bytes[i * size], at_once ? &near[(wanted[i] - lowest) * size] : read(wanted[i], 1).data(), size);
  return bytes;
}

NamedTensor Tensor::named() const {
  if (stored_.type->coding) return {shape(), std::make_shared<Codes>(*this), name_};
  if (!row_order_.empty() || !column_order_.empty()) return {shape(), std::make_shared<Floats>(*this), name_};
  return {shape(), std::make_shared<FileRange>(stored_.file, stored_.offset, stored_.type->floats), name_};
}

std::vector<float> Tensor::values() const {
  constexpr std::int64_t kMostValues = 1 << 24;
  require(rows() * columns() <= kMostValues, "is too large");
  return Weight(name_, rows(), columns(), {}, named().source).read_floats();
}

NamedTensor Tensor::mapped(const std::function<float(float)>& change) const {
  std::vector<float> changed = values();
  std::ranges::transform(changed, changed.begin(), change);
  return replaced(shape(), std::move(changed));
}

NamedTensor Tensor::replaced(TensorShape shape, std::vector<float> values) const {
  return {std::move(shape), make_values_source(std::move(values)), name_};
}

}  // namespace windlass::gguf
