#include "graph/weight.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "graph/graph.h"
#include "graph/quantise.h"

namespace windlass {
namespace {

class ValuesSource final : public WeightSource {
 public:
  explicit ValuesSource(std::vector<float> values) : values_(std::move(values)) {}
  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    std::memcpy(to, values_.data() + first, count * sizeof(float));
  }

 private:
  std::vector<float> values_;
};

void read_converted(const WeightSource& source, std::int64_t first, std::int64_t count, DType held, DType type,
                    std::byte* to) {
  const DType stored = source.stored_type();
  if (stored == held && held == type) return source.read(first, count, to);

  constexpr std::int64_t kChunk = 8192;
  std::array<float, kChunk> as_stored;
  std::array<float, kChunk> as_held;
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t size = std::min(kChunk, count - done);
    source.read(first + done, size, as_stored.data());
    convert(as_stored.data(), stored, as_held.data(), held, size);
    convert(as_held.data(), held, to + done * size_of(type), type, size);
  }
}

// A layer may stack hundreds of experts.
std::string joined(const std::vector<std::string_view>& names) {
  constexpr std::size_t kMostSpelledOut = 4;
  std::string text(names.front());
  if (names.size() > kMostSpelledOut) return text.append(" + ... + ").append(names.back());
  for (const std::string_view name : std::span(names).subspan(1)) text.append(" + ").append(name);
  return text;
}

}  // namespace

std::shared_ptr<const WeightSource> make_values_source(std::vector<float> values) {
  return std::make_shared<ValuesSource>(std::move(values));
}

void quantise_rows(const WeightSource& source, std::int64_t first, std::int64_t count, CodedRows& to,
                   std::int64_t place) {
  constexpr std::int64_t kRowsAtOnce = 16;
  const DType stored = source.stored_type();
  const std::int64_t row_bytes = to.columns * size_of(stored);
  std::vector<std::byte> rows(kRowsAtOnce * row_bytes);
  std::vector<float> values(to.columns);
  for (std::int64_t row = 0; row < count; ++row) {
    if (row % kRowsAtOnce == 0) {
      source.read((first + row) * to.columns, std::min(kRowsAtOnce, count - row) * to.columns, rows.data());
    }
    convert(&rows[row % kRowsAtOnce * row_bytes], stored, values.data(), DType::f32, values.size());
    quantise_row(values, to, place + row);
  }
}

void CodedSource::read(std::int64_t first, std::int64_t count, void* to) const {
  const std::int64_t rows = ceil_div(first + count, columns_) - first / columns_;
  CodedRows coded(rows, columns_, coding_);
  if (has_finer_scales()) coded.exact.resize(coded.scales.size());
  read_codes(first / columns_, rows, coded, 0);
  std::vector<float> values(rows * columns_);
  for (std::int64_t row = 0; row < rows; ++row) coded.decode_row(row, &values[row * columns_]);
  std::memcpy(to, &values[first % columns_], count * sizeof(float));
}

std::size_t Encoding::row_bytes(std::int64_t columns) const {
  if (!is_coded()) return columns * size_of(type);
  return ceil_div(columns, coding->span()) * coding->span_bytes();
}

std::string to_string(const Encoding& encoding) {
  return encoding.coding ? to_string(*encoding.coding) : std::string(name_of(encoding.type));
}

Weight::Weight(std::string name, std::int64_t rows, std::int64_t columns, Encoding encoding,
               std::shared_ptr<const WeightSource> source)
    : name_(std::move(name)), rows_(rows), columns_(columns), parts_{{std::move(source), 0, rows, encoding}} {}

Weight Weight::from_values(std::string name, std::int64_t rows, std::int64_t columns, Encoding encoding,
                           std::vector<float> values) {
  if (std::ssize(values) != rows * columns) throw GraphError(name + ": the values do not fill the shape");
  return {std::move(name), rows, columns, encoding, make_values_source(std::move(values))};
}

Weight Weight::stack(std::span<const Weight> weights) {
  Weight stacked = weights.front();
  std::vector<std::string_view> names{weights.front().name_};
  for (const Weight& next : weights.subspan(1)) {
    if (next.columns_ != stacked.columns_ || !next.encoding().shares_activations(stacked.encoding())) {
      throw GraphError(next.name_ + " differs from " + stacked.name_ + " in columns or encoding");
    }
    if (next.name_ != names.back()) names.push_back(next.name_);
    stacked.rows_ += next.rows_;
    stacked.parts_.insert(stacked.parts_.end(), next.parts_.begin(), next.parts_.end());
  }
  stacked.name_ = joined(names);
  return stacked;
}

const Encoding& Weight::encoding() const {
  static const Encoding kOfAbsent;
  return parts_.empty() ? kOfAbsent : parts_.front().encoding;
}

bool Weight::is_mixed() const {
  return std::ranges::any_of(parts_, [&](const Part& part) { return part.encoding != encoding(); });
}

std::vector<Weight> Weight::pieces() const {
  std::vector<Weight> pieces;
  std::int64_t first = 0;
  std::int64_t count = 0;
  for (auto part = parts_.begin(); part != parts_.end(); ++part) {
    count += part->rows;
    if (part + 1 != parts_.end() && part[1].encoding == part->encoding) continue;
    pieces.push_back(slice_rows(first, count));
    first += std::exchange(count, 0);
  }
  return pieces;
}

std::size_t Weight::held_bytes() const {
  std::size_t bytes = 0;
  for (const Part& part : parts_) bytes += part.rows * part.encoding.row_bytes(columns_);
  return bytes;
}

Weight Weight::recoded(const std::function<Encoding(const Encoding&)>& replace) const {
  Weight result = *this;
  for (Part& part : result.parts_) part.encoding = replace(part.encoding);
  return result;
}

Weight Weight::slice_rows(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 1 || first + count > rows_) {
    throw GraphError(name_ + " has " + std::to_string(rows_) + " rows, not " + std::to_string(count) + " from row " +
                     std::to_string(first));
  }
  Weight slice;  // not a copy: every packing thread would count references to every part
  slice.name_ = name_;
  slice.rows_ = count;
  slice.columns_ = columns_;
  std::int64_t part_begin = 0;
  for (const Part& part : parts_) {
    const std::int64_t begin = std::max(first, part_begin);
    const std::int64_t end = std::min(first + count, part_begin + part.rows);
    if (begin < end)
      slice.parts_.push_back({part.source, part.first_row + begin - part_begin, end - begin, part.encoding});
    part_begin += part.rows;
  }
  return slice;
}

void Weight::read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const {
  if (count == 0) return;
  auto* next = static_cast<std::byte*>(to);
  const Weight wanted = slice_rows(first, count);
  if (!encoding().is_coded()) {
    for (const Part& part : wanted.parts_) {
      read_converted(*part.source, part.first_row * columns_, part.rows * columns_, encoding().type, type, next);
      next += part.rows * columns_ * size_of(type);
    }
    return;
  }
  std::vector<float> values(columns_);
  for (const Weight& piece : wanted.pieces()) {
    const CodedRows coded = piece.read_codes(0, piece.rows_);
    for (std::int64_t row = 0; row < piece.rows_; ++row, next += columns_ * size_of(type)) {
      coded.decode_row(row, values.data());
      convert(values.data(), DType::f32, next, type, columns_);
    }
  }
}

CodedRows Weight::read_codes(std::int64_t first, std::int64_t count) const {
  const Weight wanted = slice_rows(first, count);
  if (wanted.is_mixed()) throw GraphError(name_ + " has rows of several encodings");
  CodedRows coded(count, columns_, wanted.encoding().coding.value());
  std::int64_t place = 0;
  for (const Part& part : wanted.parts_) {
    const auto* stored = dynamic_cast<const CodedSource*>(part.source.get());
    if (stored != nullptr && stored->coding() == coded.coding) {
      stored->read_codes(part.first_row, part.rows, coded, place);
    } else if (stored != nullptr && coded.coding == coding::kQ8 &&
               (widens_exactly(stored->coding()) || stored->coding().levels == Levels::fp8)) {
      CodedRows narrow(part.rows, columns_, stored->coding());
      stored->read_codes(part.first_row, part.rows, narrow, 0);
      (narrow.coding.levels == Levels::fp8 ? round_fp8_rows : widen_rows)(narrow, coded, place);
    } else {
      quantise_rows(*part.source, part.first_row, part.rows, coded, place);
    }
    place += part.rows;
  }
  return coded;
}

std::int64_t Weight::coded_batch_rows() const {
  constexpr std::int64_t kCodes = 1 << 20;
  return round_up(ceil_div(kCodes, columns_), 128);
}

std::vector<float> Weight::read_floats() const {
  std::vector<float> values(rows_ * columns_);
  read_rows(0, rows_, DType::f32, values.data());
  return values;
}

}  // namespace windlass
