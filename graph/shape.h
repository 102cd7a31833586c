// Shapes whose dimensions are constants or multiples of a bounded symbol.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "graph/dtype.h"

namespace windlass {

enum class Symbol : std::uint8_t {
  one,         // a constant dimension
  tokens,      // tokens in this step
  sequences,   // sequences in this step
  pages,       // entries in this step's page table
  rows,        // rows of logits; zero when the step only prefills
  cells,       // embeddings a tower makes in this run; patches are a multiple of it
  windows,     // attention windows in a tower's run
  frames,      // whole frames or tiles in a tower's run
  entries,     // length of a sparse list of tokens
  masks,       // grammar masks in this step
  slots,       // sequences that hold device state; always at its bound
  embeddings,  // rows of the image embedding cache; always at its bound
};
inline constexpr std::size_t kSymbolCount = static_cast<std::size_t>(Symbol::embeddings) + 1;

std::string_view name_of(Symbol symbol);

// A size for every symbol: a program's bounds, or one run's sizes.
class Extents {
 public:
  std::int64_t& operator[](Symbol symbol) { return sizes_[static_cast<std::size_t>(symbol)]; }
  std::int64_t operator[](Symbol symbol) const { return sizes_[static_cast<std::size_t>(symbol)]; }
  bool operator==(const Extents&) const = default;

 private:
  std::array<std::int64_t, kSymbolCount> sizes_{1};
};

struct Dim {
  std::int64_t factor = 1;
  Symbol symbol = Symbol::one;

  constexpr Dim() = default;
  constexpr Dim(std::int64_t size) : factor(size) {}
  constexpr Dim(Symbol of, std::int64_t times = 1) : factor(times), symbol(of) {}

  bool is_constant() const { return symbol == Symbol::one; }
  std::int64_t at(const Extents& extents) const { return factor * extents[symbol]; }
  bool operator==(const Dim&) const = default;
};

using Shape = std::vector<Dim>;
inline constexpr int kMaxRank = 6;

// Values are dense and row-major, at the extents of the run: [3, tokens] has no gaps between its rows.
struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  // The size of a constant axis; negative axes count from the end. Throws if it is symbolic.
  std::int64_t size(int axis) const;
  std::int64_t width() const { return size(-1); }
  std::int64_t elements(const Extents& extents) const;
  // The product of all axes but the last.
  std::int64_t rows(const Extents& extents) const;
  std::size_t bytes(const Extents& extents) const;
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);
std::string to_string(const TensorType& type);

}  // namespace windlass
