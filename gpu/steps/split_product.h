// A product whose work-groups split the sums among them (Shares in kernels/arguments.h): which kernel, and what share.
#pragma once

#include "gpu/steps/product_variants.h"

namespace windlass::gpu {

// Divides rows `first_row` to `end_row` of a product among `groups` work-groups (stream-K).
args::Shares share_out(const ProductShape& shape, const ProductVariant& variant, int groups, std::int64_t first_row,
                       std::int64_t end_row);

// Where the shape alone must decide (split-K), the blocks in each part of a sum; otherwise 0. Parts are equal, and as
// many as the device can run at once for few rows.
int fixed_share(const Device& device, const ProductShape& shape);

class SplitProduct {
 public:
  SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows);

  void record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue, std::int64_t rows) const;

 private:
  args::Shares shares_for(const ProductVariant& variant, std::int64_t first_row, std::int64_t end_row) const;

  ProductShape shape_;
  int units_;
  int fixed_share_;  // 0 if sums are evened out
  std::int64_t rows_at_once_;
  Kernel* one_row_ = nullptr;
  std::vector<ProductVariant> variants_;
};

}  // namespace windlass::gpu
