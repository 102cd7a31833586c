// Compiled once for each instruction set, with WINDLASS_KERNELS naming its namespace.
//
// A shared inline function, such as std::min, must not be emitted here: the linker might keep this copy, with its wide
// instructions, for the whole program. So every kernel is flattened, and a test reads the objects' symbols.
#include "ops/kernels/kernels.h"

#include "ops/kernels/attention.h"
#include "ops/kernels/limits.h"
#include "ops/kernels/product.h"
#include "ops/kernels/rows.h"

namespace windlass::cpu::WINDLASS_KERNELS {
namespace {

void product(const Product& product) {
  switch (product.format) {
    case PanelFormat::f32: return multiply_panels<FloatTiles<PlainWeights<DType::f32>>>(product);
    case PanelFormat::f16: return multiply_panels<FloatTiles<PlainWeights<DType::f16>>>(product);
    case PanelFormat::bf16: return multiply_panels<FloatTiles<PairedBf16Weights>>(product);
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
    .widen = flat<widen>,
    .narrow = flat<narrow>,
    .round_to = flat<round_to>,
    .add = flat<add>,
    .multiply = flat<multiply>,
    .scale = flat<scale>,
    .activate = flat<activate>,
    .normalise = flat<normalise>,
    .rotate = flat<rotate>,
    .product = flat<product>,
    .attend = flat<attend>,
    .all_finite = flat<all_finite>,
    .largest = flat<largest>,
    .exponentiate = flat<exponentiate>,
    .read_memory = flat<read_memory>,
    .multiply_add = flat<multiply_add>,
};

}  // namespace windlass::cpu::WINDLASS_KERNELS
