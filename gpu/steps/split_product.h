// A product whose work-groups split the sums among them (Shares in kernels/arguments.h): which kernel, and what share.
#pragma once

#include "gpu/steps/chain.h"

namespace windlass::gpu {

struct ProductShape {
  std::int64_t weight_rows = 0;  // packed
  int depth = 0;                 // in blocks of 64 columns
  DType weights = DType::f32;
  DType operand = DType::f32;
  int code_bits = 0;  // if the weights are codes
};

// The best tier that `device` has for these types.
Tier tier_for(const Device& device, const ProductShape& shape);

class SplitProduct {
 public:
  SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows);

  // More rows than this take several passes, which bounds the partial sums.
  std::int64_t rows_at_once() const { return rows_at_once_; }
  void record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue, std::int64_t rows) const;

  // One build of the product's kernel.
  struct Variant {
    std::optional<KernelSpec> spec{};  // none for the persistent kernel
    int token_tile = 1;
    int groups_per_unit = 1;
    Kernel* kernel = nullptr;
  };

 private:
  args::Shares share_out(const Variant& variant, std::int64_t first_row, std::int64_t end_row) const;

  ProductShape shape_;
  int units_;
  std::int64_t rows_at_once_;
  std::vector<Variant> variants_;  // by token tile, ascending
};

}  // namespace windlass::gpu
