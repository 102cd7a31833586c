#include "gpu/steps/tiled_product.h"

#include <algorithm>

#include "gpu/steps/split_product.h"

namespace windlass::gpu {
namespace {

// A narrower tile is less efficient, but may fill the last wave of work-groups better.
constexpr std::array kWidths{256, 224, 192, 128};

// The estimates in this file are microseconds, fitted to an H100. They only rank kernels, so their ratios are what
// matters. To refit them, read the products' times in `windlass bench step --profile --prefill N` for several N.
namespace cost {
constexpr double kBlock = 0.08;              // a tile's wait for each 64 columns, whatever its width
constexpr double kBlockOutput = 0.0024;      // its arithmetic there, for each output
constexpr double kEpilogueOutput = 0.012;    // finishing each output of a tile
constexpr double kLaunch = 4;                // during which the device is idle
constexpr double kExpansionLaunch = 3;       // of expand_codes.cl
constexpr double kExpandedBlock = 0.008;     // writing one block of codes out, with the whole device at it
constexpr double kPersistentLaunch = 16;     // with its barriers
constexpr double kPersistentBlock = 0.5;     // 128 rows by one block of weights, on one unit
constexpr double kPartialSumsOfTile = 0.06;  // storing and adding them, with the whole device at it
}  // namespace cost

double tile_microseconds(int depth, int width) {
  return depth * (cost::kBlock + width * cost::kBlockOutput) + width * cost::kEpilogueOutput;
}

// That takes one scale for each two blocks.
bool multiplies_in_fp8(const ProductShape& shape) {
  return shape.may_round_operand && shape.coding.levels == Levels::fp8 && shape.coding.groups == 1 &&
         shape.depth % 2 == 0;
}

std::size_t fp8_operand_bytes(std::int64_t rows, const ProductShape& shape) {
  return tiled_bytes(rows, shape.depth * kTileColumns, DType::u8);
}

}  // namespace

int section_types(const args::Epilogue& epilogue) {
  int types = 0;
  for (int i = 0; i < args::kMaxSections; ++i)
    types |= epilogue.sections[std::min(i, epilogue.section_count - 1)].type << 2 * i;
  return types;
}

bool can_specialise(const args::Epilogue& epilogue, int out_types) {
  const bool heads_fit = epilogue.has_head_norm == 0 || epilogue.head_size <= kWidths.front();
  const bool heads_agree = (epilogue.rope == args::kNoRope && epilogue.has_head_norm == 0) || epilogue.kv_heads == 0 ||
                           epilogue.kv_head_size == epilogue.head_size;
  return epilogue.ragged == 0 && heads_fit && heads_agree && section_types(epilogue) == out_types;
}

KernelSpec tiles_spec(const args::Epilogue& epilogue, DType type, int width) {
  const auto is_cached = [](const args::Section& section) { return section.cache_part != args::kNotCached; };
  return {.file = "product_tiles.cl",
          .name = "multiply_tiles",
          .defines = {{"TYPE", code_of(type)},
                      {"CODING", 0},
                      {"WGMMA_WIDTH", width},
                      {"LOCAL_BYTES", kHopperLocalBytes},
                      {"SECTIONS", epilogue.section_count},
                      {"FOUR_SECTIONS", epilogue.section_count == 4},
                      {"OUT_TYPES", section_types(epilogue)},
                      {"SPAN", epilogue.span},
                      {"PERIOD", epilogue.period},
                      {"HEAD_NORMS", epilogue.has_head_norm},
                      {"TWO_WARP_NORMS", 0},
                      {"EXPERTS", 0},
                      {"EXPERT_BIASES", 0},
                      {"GATHERS", 0},
                      {"HAS_BIAS", epilogue.has_bias},
                      {"SCALED", epilogue.scale != 1},
                      {"ACTIVATION", epilogue.activation},
                      {"GATED", epilogue.gated},
                      {"GATE_LIMITS", epilogue.gate_limit > 0},
                      {"FACTORS", epilogue.factor_width > 0},
                      {"ROPE", epilogue.rope},
                      {"HEAD_SIZE", epilogue.head_size},
                      {"ROTATED_WIDTH", epilogue.rotated_width},
                      {"HAS_RESIDUAL", epilogue.has_residual},
                      {"RESIDUAL_TYPE", epilogue.residual_type},
                      {"TILED_OUTPUT", epilogue.tiled},
                      {"FP8_CACHE", std::ranges::count(epilogue.sections, args::kCachedFp8, &args::Section::type) > 0},
                      {"CACHED_OUTPUT",
                       std::any_of(epilogue.sections, epilogue.sections + epilogue.section_count, is_cached)}},
          .group_size = 384,
          .tier = Tier::wgmma,
          .max_registers = 168};
}

int width_for_many_tiles(const ProductShape& shape) {
  return std::ranges::min(kWidths, {}, [&](int width) {
    return static_cast<double>(ceil_div(shape.weight_rows, width)) * tile_microseconds(shape.depth, width);
  });
}

TiledProduct::TiledProduct(Planner& planner, const ProductShape& shape, const args::Epilogue& epilogue,
                           std::int64_t most_rows)
    : shape_(shape),
      units_(planner.device().traits().units),
      out_types_(section_types(epilogue)),
      rounds_operand_(multiplies_in_fp8(shape)) {
  if (tier_for(planner.device(), shape) != Tier::wgmma || !can_specialise(epilogue, out_types_)) return;
  std::vector<int> widths(kWidths.begin(), kWidths.end());
  if (epilogue.has_head_norm != 0) std::erase_if(widths, [&](int width) { return width % epilogue.head_size != 0; });
  if (rounds_operand_) std::erase_if(widths, [](int width) { return width % kTileRows != 0; });
  const int share = fixed_share(planner.device(), shape);
  cuts_sums_ = share > 0 && share < shape.depth;
  if (cuts_sums_) planner.chain().reserve_partials(sizeof(float) * units_ * kTileRows * kWidths.front());
  // A build takes a second or so the first time, so each further width must gain this much at some size.
  constexpr double kWorthwhile = 1.06;
  for (std::int64_t rows = round_up(most_rows, kTileRows); rows > kTileRows; rows -= kTileRows) {
    const int width = std::ranges::min(widths, {}, [&](int choice) { return microseconds(choice, rows); });
    if (kernels_.empty() || kWorthwhile * microseconds(width, rows) <
                                std::min(microseconds(best_built_width(rows), rows), split_microseconds(rows))) {
      KernelSpec spec = tiles_spec(epilogue, shape.operand, width);
      if (rounds_operand_) spec.defines["CODING"] = shape.coding.number();
      if (cuts_sums_) spec.defines["SHARE"] = share;
      kernels_[width] = &planner.device().kernel(spec);
    }
  }
  if (shape.coding && !kernels_.empty()) plan_staging(planner, most_rows);
}

void TiledProduct::plan_staging(Planner& planner, std::int64_t most_rows) {
  const std::int64_t columns = shape_.depth * kTileColumns;
  KernelSpec spec{.defines = {{"TYPE", code_of(shape_.operand)}}, .tier = Tier::wgmma};
  if (rounds_operand_) {
    planner.reserve_scratch(fp8_operand_bytes(most_rows, shape_) + most_rows * sizeof(float));
    spec.name = "round_operand";
    spec.defines["STEPS"] = ceil_div(columns, 16 * spec.group_size);
  } else {
    planner.reserve_scratch(tiled_bytes(shape_.weight_rows, columns, shape_.operand));
    spec.name = "expand_codes";
    spec.defines["CODING"] = shape_.coding.number();
    spec.tier = Tier::mma;
  }
  spec.file = spec.name + ".cl";
  staging_ = &planner.device().kernel(spec);
}

Staging TiledProduct::staging(Region scratch, std::int64_t rows) const {
  if (!rounds_operand_) return {Staging::Input::weights, staging_, tiles(kTileRows, 1) * shape_.depth, scratch};
  return {Staging::Input::operand, staging_, rows, scratch, scratch + fp8_operand_bytes(rows, shape_)};
}

std::int64_t TiledProduct::tiles(int width, std::int64_t rows) const {
  return ceil_div(rows, kTileRows) * ceil_div(shape_.weight_rows, width);
}

// A launch, any staging, and the waves of tiles.
double TiledProduct::microseconds(int width, std::int64_t rows) const {
  const auto waves = static_cast<double>(ceil_div(tiles(width, rows), units_));
  if (rounds_operand_) return 2 * cost::kLaunch + waves * tile_microseconds(shape_.depth / 2, width);
  const double expanding =
      !shape_.coding
          ? 0
          : cost::kExpansionLaunch + cost::kExpandedBlock * static_cast<double>(tiles(kTileRows, 1) * shape_.depth);
  return cost::kLaunch + expanding + waves * tile_microseconds(shape_.depth, width);
}

// The persistent kernel's launch and barriers, its blocks spread evenly over the units, and each tile's partial sums.
double TiledProduct::split_microseconds(std::int64_t rows) const {
  const auto count = static_cast<double>(tiles(kTileRows, rows));
  return cost::kPersistentLaunch + count * (shape_.depth * cost::kPersistentBlock / units_ + cost::kPartialSumsOfTile);
}

int TiledProduct::best_built_width(std::int64_t rows) const {
  return std::ranges::min_element(kernels_, {}, [&](const auto& built) { return microseconds(built.first, rows); })
      ->first;
}

bool TiledProduct::suits(const args::Epilogue& epilogue, std::int64_t rows) const {
  return rows > kTileRows && !kernels_.empty() && can_specialise(epilogue, out_types_) &&
         microseconds(best_built_width(rows), rows) < split_microseconds(rows);
}

void TiledProduct::record(Recorder& recorder, Region weights, Region operand, const EpiloguePhase& epilogue,
                          std::int64_t rows) const {
  const int width = best_built_width(rows);
  recorder.chain().add(
      Multiplication{.method = Method::tiles,
                     .kernel = kernels_.at(width),
                     .groups = std::min<std::int64_t>(tiles(width, rows), units_),
                     .tile_width = width,
                     .product = {{.shares = {.end_row = static_cast<int>(rows), .depth = shape_.depth}},
                                 {weights, operand, recorder.chain().partials()}},
                     .epilogue = epilogue,
                     .staging = staging(recorder.scratch(), rows)});
}

}  // namespace windlass::gpu
