// A product over stacked weights, for the tiles that a Sort lists (kernels/arguments.h). The host never learns the
// routing, so it launches for the most tiles that there can be.
#pragma once

#include "gpu/steps/product_variants.h"

namespace windlass::gpu {

class ExpertProduct {
 public:
  // `shape` is one expert's. `most_rows` counts tokens, each of which makes `top_k` choices.
  ExpertProduct(Planner& planner, const ProductShape& shape, const args::Epilogue& epilogue, int experts, int top_k,
                std::int64_t most_rows);

  // The same for all products of one encoding, so that one can read another's sorted rows.
  int token_tile(std::int64_t rows) const;
  void record(Recorder& recorder, Region weights, Region operand, EpiloguePhase epilogue, const SortPhase& sort) const;

 private:
  std::int64_t rows_wanted(std::int64_t rows) const;

  ProductShape shape_;
  int experts_;
  int top_k_;
  int units_;
  bool has_wgmma_tiles_;
  std::vector<ProductVariant> variants_;
  Kernel* tiles_kernel_ = nullptr;
  int tile_width_ = 0;
};

}  // namespace windlass::gpu
