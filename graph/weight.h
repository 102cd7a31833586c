// A weight is a lazy handle: where its rows lie, and how they are to be encoded. Passes combine handles, never bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/dtype.h"
#include "graph/quantise.h"

namespace windlass {

// One stored matrix. Reads are thread-safe and leave nothing resident.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual DType stored_type() const = 0;
  // Copies `count` elements, from row-major index `first` on, in the stored type.
  virtual void read(std::int64_t first, std::int64_t count, void* to) const = 0;
};

// A matrix stored as 4-bit codes. `read` decodes them to f32.
class CodedSource : public WeightSource {
 public:
  CodedSource(std::int64_t columns, int group) : columns_(columns), group_(group) {}

  std::int64_t columns() const { return columns_; }
  int group() const { return group_; }
  // Copies `count` rows, from `first` on, to the rows of `to` from `place` on.
  virtual void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const = 0;

  DType stored_type() const final { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const final;

 private:
  std::int64_t columns_;
  int group_;
};

// How a back end is to hold a weight: as `type`, or as codes (graph/quantise.h).
struct Encoding {
  DType type = DType::f32;        // with codes, the type of the model around them
  int bits = 0;                   // 4 or 8 for codes
  int group = kQuantisedGroup;    // columns that share a scale; other sizes need a CodedSource
  bool integer_products = false;  // a back end may round activations to 8 bits, in groups of kQuantisedGroup

  bool is_coded() const { return bits != 0; }
  // What a row takes: codes, an f16 scale for each group and, at 4 bits, a byte for its zero.
  std::size_t row_bytes(std::int64_t columns) const;
  bool operator==(const Encoding&) const = default;
};

std::string to_string(const Encoding& encoding);

// A matrix [rows, columns]; a vector is [length, 1]. A default-constructed weight is absent.
class Weight {
 public:
  Weight() = default;
  Weight(std::string name, std::int64_t rows, std::int64_t columns, Encoding encoding,
         std::shared_ptr<const WeightSource> source);
  static Weight from_values(std::string name, std::int64_t rows, std::int64_t columns, Encoding encoding,
                            std::vector<float> values);
  // The rows of `weights`, one after another. They must agree in columns and encoding.
  static Weight stack(std::span<const Weight> weights);

  explicit operator bool() const { return !parts_.empty(); }
  const std::string& name() const { return name_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }
  const Encoding& encoding() const { return encoding_; }

  Weight slice_rows(std::int64_t first, std::int64_t count) const;

  // Writes `count` rows as `type`, after rounding them to the encoding. Thread-safe.
  void read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const;
  std::vector<float> read_floats() const;
  // For a coded encoding: stored codes as they are, anything else quantised. Thread-safe. Checkpoints store codes
  // column by column, so ask for `coded_batch_rows` at a time.
  CodedRows read_codes(std::int64_t first, std::int64_t count) const;
  std::int64_t coded_batch_rows() const;  // a multiple of 128

  // Equal handles name the same bytes, so a back end packs them once.
  bool operator==(const Weight& other) const { return parts_ == other.parts_ && encoding_ == other.encoding_; }

 private:
  struct Part {
    std::shared_ptr<const WeightSource> source;
    std::int64_t first_row = 0;
    std::int64_t rows = 0;

    bool operator==(const Part&) const = default;
  };

  std::string name_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  Encoding encoding_;
  std::vector<Part> parts_;
};

}  // namespace windlass
