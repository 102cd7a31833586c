#include "gpu/steps/product_variants.h"

#include <algorithm>

namespace windlass::gpu {
namespace {

std::vector<ProductVariant> portable_variants(const Device& device, const ProductShape& shape) {
  const DeviceTraits& traits = device.traits();
  // A CPU's compiler takes seconds over each coded kernel, so it gets one build of each file for all codings.
  constexpr int kAnyCoding = -1;
  const bool is_general = !traits.is_gpu && shape.coding;
  const auto variant = [&](const char* file, int tokens, int groups_per_unit, int group_size = 256) {
    const KernelSpec spec{.file = file,
                          .name = "multiply",
                          .defines = {{"WEIGHT_TYPE", code_of(shape.weights)},
                                      {"CODING", is_general ? kAnyCoding : shape.coding.number()},
                                      {"OPERAND_TYPE", code_of(shape.operand)},
                                      {"TOKENS", tokens}},
                          .group_size = traits.is_gpu ? group_size : 256};
    return ProductVariant{spec, tokens, groups_per_unit};
  };
  std::vector variants{variant("product_few_rows.cl", 1, 4), variant("product_few_rows.cl", 8, 2),
                       variant("product_many_rows.cl", 32, 6, 64), variant("product_many_rows.cl", 128, 2)};
  if (is_general) variants = {variants[0], variants[2]};
  if (!device.policy().reorders_for_few_rows())
    std::erase_if(variants, [](const ProductVariant& each) { return each.token_tile < 32; });
  return variants;
}

// Every device of this tier has 65,536 registers in a unit, which is what limits its work-groups.
ProductVariant plain_mma_variant(const Device& device, const ProductShape& shape, int tokens) {
  constexpr int kGroup = 128;
  const int groups_per_unit = tokens <= 64 ? 3 : 2;
  // The two add in different orders.
  const bool is_wide = tokens == kTileRows && device.policy().reorders_for_few_rows();
  const KernelSpec spec{.file = is_wide ? "product_mma_tiles.cl" : "product_mma.cl",
                        .name = "multiply",
                        .defines = {{"TYPE", code_of(shape.operand)}, {"TOKENS", tokens}},
                        .group_size = kGroup,
                        .tier = Tier::mma,
                        .max_registers = std::min(255, 65536 / kGroup / groups_per_unit / 8 * 8)};
  return {.spec = spec, .token_tile = tokens, .groups_per_unit = groups_per_unit, .has_epilogue = true};
}

std::vector<ProductVariant> mma_variants(const Device& device, const ProductShape& shape) {
  std::vector<ProductVariant> variants;
  for (const int tokens : {8, 32, 64, 128}) {
    if (!shape.coding) {
      variants.push_back(plain_mma_variant(device, shape, tokens));
      continue;
    }
    if (tokens > 64) break;  // two stages would not fit in local memory
    const KernelSpec spec{
        .file = "product_coded.cl",
        .name = "multiply",
        .defines = {{"TYPE", code_of(shape.operand)}, {"TOKENS", tokens}, {"CODING", shape.coding.number()}},
        .tier = Tier::mma,
        .max_registers = 128};
    variants.push_back({spec, tokens, 2});
  }
  return variants;
}

std::vector<ProductVariant> variants_for(Planner& planner, const ProductShape& shape) {
  if (tier_for(planner.device(), shape) == Tier::portable) return portable_variants(planner.device(), shape);
  if (!planner.chain().persistent()) return mma_variants(planner.device(), shape);
  return {{.token_tile = 8}, {.token_tile = 32}, {.token_tile = 64}, {.token_tile = 128}};
}

}  // namespace

Tier tier_for(const Device& device, const ProductShape& shape) {
  return shape.weights == shape.operand && shape.operand != DType::f32 ? device.tier() : Tier::portable;
}

ProductShape shape_of(const op::Linear& linear, const RowOrder& order) {
  return {.weight_rows = order.rows(),
          .depth = static_cast<int>(ceil_div(linear.weight.columns(), kTileColumns)),
          .weights = linear.weight.encoding().type,
          .operand = linear.precision,
          .coding = block_coding_of(linear.weight).value(),
          .may_round_operand = linear.weight.encoding().integer_products};
}

std::vector<ProductVariant> plan_variants(Planner& planner, const ProductShape& shape, std::int64_t most_rows) {
  std::vector<ProductVariant> planned;
  for (ProductVariant& variant : variants_for(planner, shape)) {
    if (variant.has_epilogue)
      variant.spec->defines["RARE_FEATURES"] = planner.chain().plan_links(planner, 0).has_rare();
    if (variant.spec) {
      variant.kernel = &planner.device().kernel(*variant.spec);
    } else {
      planner.chain().persistent()->plan_product({variant.token_tile, shape.operand, shape.coding});
    }
    planned.push_back(variant);
    if (variant.token_tile >= most_rows) break;
  }
  return planned;
}

const ProductVariant& variant_for(std::span<const ProductVariant> variants, std::int64_t rows) {
  return *std::find_if(variants.begin(), variants.end() - 1,
                       [&](const ProductVariant& variant) { return variant.token_tile >= rows; });
}

std::int64_t rows_in_a_pass(const ProductShape& shape) {
  constexpr std::int64_t kMostPartialBytes = 64 << 20;
  const std::int64_t row_bytes = shape.weight_rows * std::int64_t{sizeof(float)};
  return std::max<std::int64_t>(1, kMostPartialBytes / row_bytes / kTileRows) * kTileRows;
}

}  // namespace windlass::gpu
