// A matrix stored row by row as symmetric codes, beside a grid of scales: FP8, FP4 and int8 in all their spellings.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

struct ScaledMatrix {
  enum class Codes : std::uint8_t {
    e4m3,
    e2m1,  // two to a byte, the first low
    int8,
    offset_int8,  // plus 128
  };

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Codes kind = Codes::e4m3;
  RawTensor codes{};
  RawTensor scales{};  // [blocks down, blocks across]
  std::int64_t block_rows = 1;
  std::int64_t block_columns = 0;
  float factor = 1;  // on every scale
  // If not 0, each two runs of this many rows are stored with a row of each in turn.
  std::int64_t interleaved_rows = 0;
  // The rows are those of this many matrices, and each starts a new row of blocks.
  std::int64_t matrices = 1;
};

// Sets the block's size from the scales' shape. A `declared` one, [rows, columns], says it where edges are ragged.
void fit_blocks(ScaledMatrix& matrix, const std::vector<std::int64_t>& declared);
// Throws CheckpointError unless the tensors have the sizes and types that this needs.
std::shared_ptr<const CodedSource> open_scaled(const ScaledMatrix& matrix);

// The module's `weight` or `weight_packed`, if it has one and a scale for it. Its 32-bit words count as int8.
std::optional<ScaledMatrix> find_scaled(const Checkpoint& stored, const std::string& module);
// The tensor of this very name, if it is experts in FP8, [matrices, rows, columns], with scales beside it. With `bands`
// it is [matrices, columns, rows], and so are the scales. Its blocks are fitted.
std::optional<ScaledMatrix> find_scaled_stack(const Checkpoint& stored, const std::string& name,
                                              const std::vector<std::int64_t>& declared,
                                              const std::optional<Bands>& bands);

}  // namespace windlass
