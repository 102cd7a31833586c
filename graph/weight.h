// A weight is a lazy handle: where its rows lie, and how they are to be encoded. Passes combine handles, never bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/coding.h"
#include "graph/dtype.h"

namespace windlass {

// One stored matrix. Reads are thread-safe and leave nothing resident.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual DType stored_type() const = 0;
  // Copies `count` elements, from row-major index `first` on, in the stored type.
  virtual void read(std::int64_t first, std::int64_t count, void* to) const = 0;
};

std::shared_ptr<const WeightSource> make_values_source(std::vector<float> values);

// A matrix stored as codes. `read` decodes them to f32, exactly.
class CodedSource : public WeightSource {
 public:
  CodedSource(std::int64_t columns, const Coding& coding) : columns_(columns), coding_(coding) {}

  std::int64_t columns() const { return columns_; }
  const Coding& coding() const { return coding_; }
  int group() const { return coding_.group; }
  // Whether `read_codes` rounds them to f16. It must then set them through CodedRows' functions.
  virtual bool has_finer_scales() const { return false; }
  // Copies `count` rows, from `first` on, to the rows of `to` from `place` on.
  virtual void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const = 0;

  DType stored_type() const final { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const final;

 private:
  std::int64_t columns_;
  Coding coding_;
};

// Quantises `count` rows of a matrix, from `first` on, to the rows of `to` from `place` on.
void quantise_rows(const WeightSource& source, std::int64_t first, std::int64_t count, CodedRows& to,
                   std::int64_t place);

// How a back end is to hold a weight: as `type`, or as codes.
struct Encoding {
  DType type = DType::f32;  // with codes, the type of the model around them
  std::optional<Coding> coding{};
  bool integer_products = false;       // a back end may round activations to 8 bits, in blocks
  bool wide_integer_products = false;  // or to 16, for q4 and q8 that were calibrated for as many

  bool is_coded() const { return coding.has_value(); }
  int code_bits() const { return coding ? coding->bits : 0; }
  bool rounds_activations() const { return integer_products && coding; }
  // Whether one set of prepared activations serves both, so that one product may have rows of each.
  bool shares_activations(const Encoding& other) const {
    return type == other.type && is_coded() == other.is_coded() && rounds_activations() == other.rounds_activations() &&
           wide_integer_products == other.wide_integer_products;
  }
  // With scales and zeros.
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
  // The rows of `weights`, one after another. They must agree in columns, and share activations.
  static Weight stack(std::span<const Weight> weights);

  explicit operator bool() const { return !parts_.empty(); }
  const std::string& name() const { return name_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }
  // That of its first row. A stack may mix them, as GGUF files do within q, k and v.
  const Encoding& encoding() const;
  bool is_mixed() const;
  // Its longest runs of rows that have one encoding.
  std::vector<Weight> pieces() const;
  std::size_t held_bytes() const;

  Weight slice_rows(std::int64_t first, std::int64_t count) const;
  // The same values, with each encoding replaced.
  Weight recoded(const std::function<Encoding(const Encoding&)>& replace) const;

  // Writes `count` rows as `type`, after rounding them to the encoding. Thread-safe.
  void read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const;
  std::vector<float> read_floats() const;
  // For one coded encoding: stored codes as they are, anything else quantised. Thread-safe. Checkpoints store codes
  // column by column, so ask for `coded_batch_rows` at a time.
  CodedRows read_codes(std::int64_t first, std::int64_t count) const;
  std::int64_t coded_batch_rows() const;  // a multiple of 128

  // Equal handles name the same bytes, so a back end packs them once.
  bool operator==(const Weight& other) const { return parts_ == other.parts_; }

 private:
  struct Part {
    std::shared_ptr<const WeightSource> source;
    std::int64_t first_row = 0;
    std::int64_t rows = 0;
    Encoding encoding;

    bool operator==(const Part&) const = default;
  };

  std::string name_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::vector<Part> parts_;
};

}  // namespace windlass
