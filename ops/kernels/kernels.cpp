// Compiled once for each instruction set, with WINDLASS_KERNELS naming its namespace.
//
// A shared inline function, such as std::min, must not be emitted here: the linker might keep this copy, with its wide
// instructions, for the whole program. So every kernel is flattened, and a test reads the objects' symbols.
#include "ops/kernels/kernels.h"

#include "ops/kernels/attention.h"
#include "ops/kernels/decoded_product.h"
#include "ops/kernels/delta_rule.h"
#include "ops/kernels/integer_product.h"
#include "ops/kernels/limits.h"
#include "ops/kernels/product.h"
#include "ops/kernels/rows.h"
#include "ops/kernels/segment_attention.h"

namespace windlass::cpu::WINDLASS_KERNELS {
namespace {

void product(const Product& product) {
  const bool floats = product.x_format == RowFormat::f32;
  switch (product.format) {
    case PanelFormat::f32: return multiply_panels<FloatTiles<PlainWeights<DType::f32>>>(product);
    case PanelFormat::f16: return multiply_panels<FloatTiles<PlainWeights<DType::f16>>>(product);
    case PanelFormat::bf16:
      if (floats || !kMultipliesBf16) return multiply_panels<FloatTiles<PairedBf16Weights>>(product);
      return multiply_panels<Bf16Tiles>(product);
    case PanelFormat::coded: return floats ? multiply_decoded(product) : multiply_in_integers(product);
  }
}

template <auto kKernel, class Result, class... Arguments>
[[gnu::flatten]] Result flat(Arguments... arguments) {
  return kKernel(arguments...);
}

}  // namespace

extern const Kernels kKernels;
constexpr Kernels kKernels{
    .panel_width = kPanelWidth,
    .tile_rows = kTileRows,
    .integer_tile_rows = kIntegerTileRows,
    .streams = kStreams,
    .multiplies_bf16 = kMultipliesBf16,
    .widen = flat<widen>,
    .narrow = flat<narrow>,
    .round_to = flat<round_to>,
    .add = flat<add>,
    .multiply = flat<multiply>,
    .scale = flat<scale>,
    .clamp = flat<clamp>,
    .activate = flat<activate>,
    .normalise = flat<normalise>,
    .rotate = flat<rotate>,
    .quantise = flat<quantise>,
    .product = flat<product>,
    .attend = flat<attend>,
    .convolve = flat<convolve>,
    .apply_delta_rule = flat<apply_delta_rule>,
    .all_finite = flat<all_finite>,
    .largest = flat<largest>,
    .exponentiate = flat<exponentiate>,
    .read_memory = flat<read_memory>,
    .multiply_add = flat<multiply_add>,
    .attend_segment = flat<attend_segment>,
    .segment_queries = kSegmentQueries,
    .round_segment = kMultipliesWords ? flat<round_segment, void, float*, float*, std::int64_t, int> : nullptr,
    .subtract_blocks = flat<subtract_blocks>,
};

}  // namespace windlass::cpu::WINDLASS_KERNELS
