// A product over stacked weights, for the tiles that a Sort lists (kernels/arguments.h). The host never learns the
// routing, so it launches for the most tiles that there can be.
#pragma once

#include "gpu/steps/product_variants.h"

namespace windlass::gpu {

class ExpertProduct {
 public:
  // `shape` is one expert's. `most_rows` counts tokens, each of which makes `top_k` choices. `choices_a_row` is how
  // many of those share a row of x, or 0 if x comes in sorted rows.
  ExpertProduct(Planner& planner, const ProductShape& shape, const args::Epilogue& epilogue, int experts, int top_k,
                int choices_a_row, std::int64_t most_rows);

  // Whether it gathers the sorted rows of x itself.
  bool gathers(std::int64_t rows) const { return choices_a_row_ > 0 && is_by_tiles(rows); }
  // The most rows that a Dispatch for it writes.
  std::int64_t most_operand_rows(std::int64_t most_rows) const;
  // The same for all products of one type, coded or not, so that one can read another's sorted rows.
  int token_tile(std::int64_t rows) const;
  void record(Recorder& recorder, Region weights, Region operand, EpiloguePhase epilogue, const SortPhase& sort) const;

 private:
  bool is_by_tiles(std::int64_t rows) const { return tiles_kernel_ != nullptr && rows > kTileRows; }
  std::int64_t rows_wanted(std::int64_t rows) const;

  ProductShape shape_;
  int experts_;
  int top_k_;
  int choices_a_row_;
  int units_;
  bool has_wgmma_tiles_;
  std::vector<ProductVariant> variants_;
  Kernel* tiles_kernel_ = nullptr;
  int tile_width_ = 0;
};

}  // namespace windlass::gpu
