#include "gpu/steps/split_product.h"

#include <algorithm>

#include "gpu/weight_packing.h"

namespace windlass::gpu {
namespace {

using Variant = SplitProduct::Variant;

constexpr std::int64_t kMostPartialBytes = 64 << 20;
// A smaller share costs more in partial sums than it gains in balance.
constexpr int kLeastShare = 4;

std::vector<Variant> portable_variants(const DeviceTraits& traits, const ProductShape& shape) {
  const auto variant = [&](const char* file, int tokens, int groups_per_unit) {
    const KernelSpec spec{.file = file,
                          .name = "multiply",
                          .defines = {{"WEIGHT_TYPE", code_of(shape.weights)},
                                      {"CODE_BITS", shape.code_bits},
                                      {"OPERAND_TYPE", code_of(shape.operand)},
                                      {"TOKENS", tokens}}};
    return Variant{spec, tokens, groups_per_unit};
  };
  // A CPU's compiler takes seconds over each coded kernel, so it gets one build of each file.
  if (!traits.is_gpu && shape.code_bits != 0) {
    return {variant("product_few_rows.cl", 1, 4), variant("product_many_rows.cl", 32, 3)};
  }
  return {variant("product_few_rows.cl", 1, 4), variant("product_few_rows.cl", 8, 2),
          variant("product_many_rows.cl", 32, 3), variant("product_many_rows.cl", 128, 2)};
}

std::vector<Variant> mma_variants(const ProductShape& shape) {
  std::vector<Variant> variants;
  for (const int tokens : {8, 32, 64, 128}) {
    KernelSpec spec{.file = "product_mma.cl",
                    .name = "multiply",
                    .defines = {{"TYPE", code_of(shape.operand)}, {"TOKENS", tokens}},
                    .tier = Tier::mma,
                    .max_registers = 128};
    if (shape.code_bits != 0) {
      if (tokens > 64) break;  // two stages would not fit in local memory
      spec.file = "product_coded.cl";
      spec.defines["CODE_BITS"] = shape.code_bits;
    }
    variants.push_back({spec, tokens, 2});
  }
  return variants;
}

std::vector<Variant> variants_for(Planner& planner, const ProductShape& shape) {
  if (tier_for(planner.device(), shape) == Tier::portable) return portable_variants(planner.device().traits(), shape);
  if (!planner.chain().persistent()) return mma_variants(shape);
  return {{.token_tile = 8}, {.token_tile = 32}, {.token_tile = 64}, {.token_tile = 128}};
}

}  // namespace

Tier tier_for(const Device& device, const ProductShape& shape) {
  return shape.weights == shape.operand && shape.operand != DType::f32 ? device.tier() : Tier::portable;
}

SplitProduct::SplitProduct(Planner& planner, const ProductShape& shape, std::int64_t most_rows)
    : shape_(shape), units_(planner.device().traits().units) {
  const std::int64_t row_bytes = shape.weight_rows * std::int64_t{sizeof(float)};
  rows_at_once_ = std::max<std::int64_t>(1, kMostPartialBytes / row_bytes / kTileRows) * kTileRows;
  const std::int64_t passes = ceil_div(most_rows, rows_at_once_);
  most_rows = std::min(most_rows, rows_at_once_);

  for (Variant& variant : variants_for(planner, shape)) {
    if (variant.spec) {
      variant.kernel = &planner.device().kernel(*variant.spec);
    } else {
      planner.chain().persistent()->plan_product({variant.token_tile, shape.operand, shape.code_bits});
    }
    const std::int64_t most_tiles = shape.weight_rows / kTileRows * ceil_div(most_rows, variant.token_tile);
    const std::int64_t slots = most_tiles + std::int64_t{units_} * variant.groups_per_unit;
    planner.chain().reserve_partials(slots * variant.token_tile * kTileRows * sizeof(float));
    variants_.push_back(variant);
    if (variant.token_tile >= most_rows) break;
  }
  planner.reserve_upload(PersistentKernel::upload_bytes(1 + passes));
}

args::Shares SplitProduct::share_out(const Variant& variant, std::int64_t first_row, std::int64_t end_row) const {
  const auto token_blocks = static_cast<int>(ceil_div(end_row - first_row, variant.token_tile));
  const int tiles = static_cast<int>(shape_.weight_rows / kTileRows) * token_blocks;
  const int groups = units_ * variant.groups_per_unit;
  const int units = tiles * shape_.depth;
  // With tiles to spare, whole ones run in order, so that neighbours find their operands in the cache.
  const bool whole_tiles = variant.spec && token_blocks > 1 && tiles >= 2 * groups;
  return {.first_row = static_cast<int>(first_row),
          .end_row = static_cast<int>(end_row),
          .token_tile = variant.token_tile,
          .token_blocks = token_blocks,
          .depth = shape_.depth,
          .units = units,
          .share = whole_tiles ? shape_.depth : std::max(kLeastShare, static_cast<int>(ceil_div(units, groups)))};
}

void SplitProduct::record(Chain& chain, Region weights, Region operand, const EpiloguePhase& epilogue,
                          std::int64_t rows) const {
  const auto fits = [&](const Variant& variant) { return variant.token_tile >= rows; };
  const Variant& variant = *std::find_if(variants_.begin(), variants_.end() - 1, fits);
  for (std::int64_t first = 0; first < rows; first += rows_at_once_) {
    const args::Shares shares = share_out(variant, first, std::min(rows, first + rows_at_once_));
    chain.add(Multiplication{.method = variant.spec ? Method::split : Method::persistent,
                             .kernel = variant.kernel,
                             .form = {variant.token_tile, shape_.operand, shape_.code_bits},
                             .groups = ceil_div(shares.units, shares.share),
                             .product = {{.shares = shares}, {weights, operand, chain.partials()}},
                             .epilogue = epilogue});
  }
}

}  // namespace windlass::gpu
