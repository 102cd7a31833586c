// A product whose work-groups split the sums among them (Shares in kernels/arguments.h): which kernel, and what share.
#pragma once

#include "gpu/steps/product_variants.h"

namespace windlass::gpu {

// Divides rows `first_row` to `end_row` of a product among `groups` work-groups (stream-K).
args::Shares share_out(const ProductShape& shape, const ProductVariant& variant, int groups, std::int64_t first_row,
                       std::int64_t end_row);

class SplitProduct {
 public:
  SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows);

  void record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue, std::int64_t rows) const;

 private:
  ProductShape shape_;
  int units_;
  std::int64_t rows_at_once_;
  std::vector<ProductVariant> variants_;
};

}  // namespace windlass::gpu
