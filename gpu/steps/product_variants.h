// The builds of a product's kernel, each for another number of rows.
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

ProductShape shape_of(const op::Linear& linear, const RowOrder& order);

// The best tier that `device` has for these types.
Tier tier_for(const Device& device, const ProductShape& shape);

struct ProductVariant {
  std::optional<KernelSpec> spec{};  // none for the persistent kernel
  int token_tile = 1;
  int groups_per_unit = 1;
  Kernel* kernel = nullptr;
  bool has_epilogue = false;  // for Method::unsplit
};

// By token tile, ascending, up to the first that holds `most_rows`.
std::vector<ProductVariant> plan_variants(Planner& planner, const ProductShape& shape, std::int64_t most_rows);

// The first that holds `rows`, or else the last.
const ProductVariant& variant_for(std::span<const ProductVariant> variants, std::int64_t rows);

// How many rows may have partial sums at once. More take several passes.
std::int64_t rows_in_a_pass(const ProductShape& shape);

}  // namespace windlass::gpu
