#include "model_runner/checkpoint/scaled_matrix.h"

#include <algorithm>
#include <cstring>

#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/transposed_source.h"

namespace windlass {
namespace {

using Codes = ScaledMatrix::Codes;

std::vector<float> read_scales(const RawTensor& scales, std::int64_t first, std::int64_t count) {
  std::vector<float> values(count);
  const DType type = scales.source->stored_type();
  std::vector<std::uint8_t> stored(count * size_of(type));
  scales.source->read(first, count, stored.data());
  if (is_float(type)) {
    convert(stored.data(), type, values.data(), DType::f32, count);
  } else {
    std::ranges::transform(stored, values.begin(), scales.type == "F8_E4M3" ? from_fp8 : from_e8m0);
  }
  return values;
}

float read_number(const Checkpoint& stored, const std::string& name) {
  const std::optional<RawTensor> tensor = stored.raw(name);
  if (tensor && tensor->elements() != 1) throw CheckpointError(name + " must be one number");
  return tensor ? read_scales(*tensor, 0, 1).front() : 1;
}

Coding coding_of(const ScaledMatrix& matrix) {
  const auto fits = [&](std::int64_t group) {
    return matrix.block_columns % group == 0 || matrix.block_columns == matrix.columns;
  };
  if (matrix.kind == Codes::e2m1 && fits(16)) return coding::table(Levels::fp4, fits(32) ? 32 : 16);
  if (!fits(kQuantisedGroup)) throw CheckpointError(matrix.scales.name + " must scale groups of a multiple of 32");
  constexpr int kLongGroup = 128;
  return coding::grouped(matrix.kind == Codes::e4m3 ? coding::kFp8 : coding::kQ8,
                         fits(kLongGroup) && matrix.columns % kLongGroup == 0 ? kLongGroup : kQuantisedGroup);
}

std::int64_t block_row_of(const ScaledMatrix& matrix, std::int64_t row) {
  const std::int64_t rows = matrix.rows / matrix.matrices;
  return row / rows * ceil_div(rows, matrix.block_rows) + row % rows / matrix.block_rows;
}

class ScaledRows final : public CodedSource {
 public:
  explicit ScaledRows(const ScaledMatrix& matrix) : CodedSource(matrix.columns, coding_of(matrix)), matrix_(matrix) {}

  bool has_finer_scales() const override { return matrix_.scales.type != "U8"; }

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    const std::int64_t run = matrix_.interleaved_rows;
    if (run == 0) return read_rows(first, count, 1, to, place);
    for (std::int64_t row = first, rows = 0; row < first + count; row += rows) {
      rows = std::min(run - row % run, first + count - row);
      read_rows(row / (2 * run) * 2 * run + row % run * 2 + row / run % 2, rows, 2, to, place + row - first);
    }
  }

 private:
  // Every `step`-th stored row.
  void read_rows(std::int64_t first, std::int64_t count, std::int64_t step, CodedRows& to, std::int64_t place) const {
    const std::int64_t last = first + (count - 1) * step;
    const std::int64_t row_bytes = matrix_.kind == Codes::e2m1 ? columns() / 2 : columns();
    const std::int64_t element = size_of(matrix_.codes.source->stored_type());
    std::vector<std::uint8_t> bytes((last + 1 - first) * row_bytes);
    matrix_.codes.source->read(first * row_bytes / element, std::ssize(bytes) / element, bytes.data());

    const std::int64_t across = ceil_div(columns(), matrix_.block_columns);
    const std::int64_t top = block_row_of(matrix_, first);
    const auto scales = read_scales(matrix_.scales, top * across, (block_row_of(matrix_, last) + 1 - top) * across);
    const float unit = matrix_.kind == Codes::e4m3 ? kFp8OverF16 : matrix_.kind == Codes::e2m1 ? 0.5F : 1;
    for (std::int64_t row = 0; row < count; ++row) {
      unpack(&bytes[row * step * row_bytes], &to.codes[(place + row) * to.groups * to.group]);
      const float* own = &scales[(block_row_of(matrix_, first + row * step) - top) * across];
      for (std::int64_t column = 0, index = (place + row) * to.groups; column < columns(); column += group())
        to.set_scale(index++, own[column / matrix_.block_columns] * matrix_.factor * unit);
    }
  }

  void unpack(const std::uint8_t* from, std::uint8_t* to) const {
    if (matrix_.kind == Codes::e2m1) {
      for (std::int64_t i = 0; i < columns(); i += 2) {
        to[i] = from[i / 2] & 15U;
        to[i + 1] = from[i / 2] >> 4;
      }
    } else if (matrix_.kind == Codes::int8) {
      std::transform(from, from + columns(), to, [](std::uint8_t code) { return code ^ 0x80U; });
    } else {
      std::memcpy(to, from, columns());
    }
  }

  ScaledMatrix matrix_;
};

std::int64_t block_size(std::int64_t length, std::int64_t blocks, std::int64_t declared) {
  if (blocks == 1) return length;
  return declared > 0 && ceil_div(length, declared) == blocks ? declared : std::max<std::int64_t>(1, length / blocks);
}

}  // namespace

void fit_blocks(ScaledMatrix& matrix, const std::vector<std::int64_t>& declared) {
  const TensorShape& shape = matrix.scales.shape;
  if (matrix.scales.elements() == 0) throw CheckpointError(matrix.scales.name + " is empty");
  const std::int64_t down = shape.empty() ? 1 : shape.front();
  const bool is_declared = declared.size() == 2;
  matrix.block_rows = block_size(matrix.rows, down, is_declared ? declared[0] : 0);
  matrix.block_columns = block_size(matrix.columns, matrix.scales.elements() / down, is_declared ? declared[1] : 0);
}

std::shared_ptr<const CodedSource> open_scaled(const ScaledMatrix& matrix) {
  const auto refuse = [&](const RawTensor& tensor) {
    throw CheckpointError(tensor.name + ", " + tensor.type + " " + to_string(tensor.shape) +
                          ", does not fit a matrix of " + to_string(TensorShape{matrix.rows, matrix.columns}));
  };
  const std::int64_t codes_in_byte = matrix.kind == Codes::e2m1 ? 2 : 1;
  const std::int64_t code_bytes = matrix.codes.elements() * size_of(matrix.codes.source->stored_type());
  if (code_bytes * codes_in_byte != matrix.rows * matrix.columns || matrix.columns % codes_in_byte != 0)
    refuse(matrix.codes);
  const std::int64_t blocks = block_row_of(matrix, matrix.rows) * ceil_div(matrix.columns, matrix.block_columns);
  if (matrix.scales.elements() != blocks || matrix.scales.type.starts_with('I')) refuse(matrix.scales);
  return std::make_shared<ScaledRows>(matrix);
}

std::optional<ScaledMatrix> find_scaled(const Checkpoint& stored, const std::string& module) {
  const auto either = [&](const char* first, const char* second) {
    return stored.raw(module + (stored.has_tensor(module + first) ? first : second));
  };
  const std::optional<RawTensor> scales = either(".weight_scale_inv", ".weight_scale");
  const std::optional<RawTensor> codes = scales ? either(".weight_packed", ".weight") : std::nullopt;
  if (!codes || codes->shape.size() != 2 || codes->elements() == 0) return {};
  ScaledMatrix matrix{.rows = codes->shape[0], .columns = codes->shape[1], .codes = *codes, .scales = *scales};
  if (codes->type == "U8") {
    matrix.kind = Codes::e2m1;
    matrix.columns *= 2;
  } else if (codes->type == "I32") {
    matrix.kind = Codes::offset_int8;
    matrix.columns *= 4;
  } else if (codes->type == "I8") {
    matrix.kind = Codes::int8;
  } else if (codes->type != "F8_E4M3") {
    throw CheckpointError(codes->name + " has a scale, but is " + codes->type + ", which is not a type of codes");
  }
  matrix.factor =
      read_number(stored, module + ".weight_scale_2") / read_number(stored, module + ".weight_global_scale");
  return matrix;
}

std::optional<ScaledMatrix> find_scaled_stack(const Checkpoint& stored, const std::string& name,
                                              const std::vector<std::int64_t>& declared,
                                              const std::optional<Bands>& bands) {
  const std::optional<RawTensor> codes = stored.raw(name);
  if (!codes || codes->type != "F8_E4M3" || codes->shape.size() != 3 || codes->elements() == 0) return {};
  std::optional<RawTensor> scales;
  for (const char* ending : {"_scale_inv", "_scale", "_weight_scale"}) {
    if (!scales) scales = stored.raw(name + ending);
  }
  if (!scales) throw CheckpointError(name + " is FP8, but has no " + name + "_scale_inv beside it");
  if (bands && bands->interleaved) throw CheckpointError(name + " interleaves its gates, which FP8 does not support");

  const std::int64_t count = codes->shape[0];
  const TensorShape& grid = scales->shape;
  ScaledMatrix matrix{.rows = codes->shape[bands ? 2 : 1], .columns = codes->shape[bands ? 1 : 2], .codes = *codes};
  const std::int64_t down = grid.size() == 3 ? grid[bands ? 2 : 1] : grid.size() == 2 ? grid[1] : 1;
  const std::int64_t across = grid.size() == 3 ? grid[bands ? 1 : 2] : 1;
  matrix.scales = {.name = scales->name, .shape = {down, across}};
  fit_blocks(matrix, declared);
  matrix.scales = *scales;
  if (bands) matrix.codes.source = make_transposed_source(codes->source, matrix.rows, matrix.columns, *bands);
  if (bands && down > 1 && across > 1) matrix.scales.source = make_transposed_source(scales->source, down, across, {1});
  matrix.rows *= count;
  scales->elements() == 1 ? matrix.block_rows = matrix.rows : matrix.matrices = count;
  return matrix;
}

}  // namespace windlass
