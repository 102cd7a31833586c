// How one packed matrix holds its codes. kernels/coded.cl has the layout.
#pragma once

#include <optional>

#include "graph/weight.h"

namespace windlass::gpu {

// The default stands for floats.
struct BlockCoding {
  int bits = 0;
  int groups = 0;  // scales for a block's 64 columns; with 1, which only FP8 has, two blocks share theirs
  Levels levels = Levels::integers;
  Zeros zeros = Zeros::none;

  explicit operator bool() const { return bits != 0; }
  // As kernels name it: a decimal digit for each field.
  int number() const { return bits + 10 * groups + 100 * static_cast<int>(zeros) + 1000 * static_cast<int>(levels); }
  int code_bytes() const;
  int scale_bytes() const;
  int block_bytes() const;
  // The code that stands for no steps, among integers without whole zeros.
  int pivot() const { return bits == 5 && zeros == Zeros::fractional ? kFractionalPivot : 1 << (bits - 1); }

  // A fractional zero is taken away in two parts: this from the code, exactly, and the rest after scaling.
  static constexpr int kFractionalPivot = 8;

  auto operator<=>(const BlockCoding&) const = default;
};

BlockCoding block_coding_of(const Coding& coding);

// Rows of several codings, as GGUF files have within q, k and v, get the narrowest that holds them all exactly. There
// is none for FP8 beside another.
std::optional<BlockCoding> block_coding_of(const Weight& weight);

// What a code of `coding` becomes in such a wider one, before any whole zero is taken from it.
int widened_code(const Coding& coding, std::uint8_t code, const BlockCoding& wider);

}  // namespace windlass::gpu
