// Activations times coded weights, in integers. Each block of 32, or half of one, is summed without rounding, and the
// sums are then scaled and added in order.
#pragma once

#include <algorithm>

#include "ops/kernels/code_layout.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// A non-finite activation makes the scale, and so the products, non-finite.
inline float largest_in_block(const float* x, bool limit_pairs) {
  Ints tops(0);
  WINDLASS_UNROLL
  for (int first = 0; first < kQuantisedGroup; first += kLanes) {
    const Floats values = Floats::load_unaligned(x + first);
    tops = xsimd::max(tops, magnitudes(values));
    if (!limit_pairs) continue;
    const auto seconds = std::bit_cast<Floats>(std::bit_cast<xsimd::batch<std::uint64_t>>(values) >> 32);
    tops = xsimd::max(tops, magnitudes(values + seconds));
  }
  std::int32_t lanes[kLanes];
  tops.store_unaligned(lanes);
  std::int32_t top = 0;
  for (const std::int32_t lane : lanes) top = std::max(top, lane);
  return std::bit_cast<float>(top);
}

// Plain loops of fixed length, which the compiler vectorises at any width.
inline void round_block(const float* x, float largest, ActivationBlock& block) {
  constexpr float kSmallest = 1e-30F;
  const float factor = largest > kSmallest ? 127 / largest : 0;
  std::int32_t rounded[kQuantisedGroup];
  WINDLASS_UNROLL
  for (int first = 0; first < kQuantisedGroup; first += kLanes) {
    const Floats shifted = Floats::load_unaligned(x + first) * Floats(factor) + Floats(kRounder);
    (as_ints(shifted) << 24 >> 24).store_unaligned(rounded + first);
  }
  for (int i = 0; i < kQuantisedGroup; ++i) block.codes[i] = static_cast<std::int8_t>(rounded[i]);
  std::int32_t negated[2][4] = {};  // by half, and by place in a step
  WINDLASS_UNROLL
  for (int step = 0; step < kBlockSteps; ++step) {
    for (int i = 0; i < 4; ++i) negated[2 * step / kBlockSteps][i] -= rounded[4 * step + i];
  }
  std::int32_t pairs[2] = {};
  WINDLASS_UNROLL
  for (int half = 0; half < 2; ++half) {
    const std::int32_t first = negated[half][0] + negated[half][1];
    const std::int32_t second = negated[half][2] + negated[half][3];
    block.half_offsets_at_6_bits[half] = narrow_sum(32 * first, 32 * second);
    pairs[0] += first;
    pairs[1] += second;
  }
  block.scale = largest * (1.0F / 127);
  block.negated_sum = static_cast<float>(pairs[0] + pairs[1]);
  block.offset_at_8_bits = kSignedCodes ? 0 : kZeroAt8Bits * (pairs[0] + pairs[1]);
  block.offset_at_5_bits = narrow_sum(16 * pairs[0], 16 * pairs[1]);
}

// In two passes, since each is a long chain, and shorter ones overlap with the next block's.
inline void quantise(const float* x, bool for_whole_bytes, ActivationBlock* to, std::int64_t blocks) {
  for (std::int64_t block = 0; block < blocks; ++block)
    to[block].scale = largest_in_block(x + block * kQuantisedGroup, kPairsSaturate && for_whole_bytes);
  for (std::int64_t block = 0; block < blocks; ++block)
    round_block(x + block * kQuantisedGroup, to[block].scale, to[block]);
}

inline void subtract_blocks(const ActivationBlock* kept, float* x, std::int64_t blocks) {
  for (std::int64_t index = 0; index < blocks; ++index, x += kQuantisedGroup) {
    const ActivationBlock block = kept[index];
    for (int i = 0; i < kQuantisedGroup; ++i) x[i] -= block.scale * static_cast<float>(block.codes[i]);
  }
}

template <Coding kCoding, bool kIsWidened = false>
struct IntegerTiles {
  using Layout = CodeLayout<kCoding, kIsWidened>;
  static constexpr int kMostRows = kIntegerTileRows;
  static constexpr int kBlockBytes = Layout::kBlockBytes;
  static constexpr int kByteBits = byte_bits(kCoding);
  static constexpr bool kIsNarrow = kByteBits < 8;

  // Nibbles keep their middle byte, and lose the whole of their zero afterwards.
  static Ints first_sum(const ActivationBlock& x, int half) {
    if constexpr (kByteBits == 4) return Ints(0);
    if constexpr (kByteBits == 6) return broadcast_word(&x.half_offsets_at_6_bits[half]);
    return broadcast_word(kByteBits == 5 ? &x.offset_at_5_bits : &x.offset_at_8_bits);
  }

  static Floats without_zero(Floats dot, Floats zero, const ActivationBlock& x, int half) {
    if constexpr (Layout::kIsCentred) return dot;
    if constexpr (kByteBits == 5) return fma(zero - Floats(middle_byte(kCoding)), Floats(x.negated_sum), dot);
    if constexpr (Layout::kHalves == 1) return fma(zero, Floats(x.negated_sum), dot);
    const Ints offset = finish_narrow_sum(broadcast_word(&x.half_offsets_at_6_bits[half]));
    return fma(zero, xsimd::to_float(offset >> 5), dot);
  }

  // The panels take turns a cache line at a time, which keeps all their streams moving. `header` is from each block.
  template <int kRows, int kVectors>
  static void add_half(Tile<kRows, kVectors>& totals, const Layout& layout, const std::byte* x, std::int64_t stride,
                       const Cursors<kVectors / 2>& blocks, std::int64_t header, int half) {
    constexpr int kSteps = kBlockSteps / Layout::kHalves;
    const auto activations = [&](int row) { return reinterpret_cast<const ActivationBlock*>(x + row * stride); };
    Tile<kRows, kVectors, Ints> dots;
    dots.each([&](Ints& dot, int row, int) { dot = first_sum(*activations(row), half); });
    WINDLASS_UNROLL
    for (int step = half * kSteps; step < (half + 1) * kSteps; ++step) {
      constexpr int kStepBytes = kBlockBytes / kBlockSteps;
      lead_stream<kRows, kStepBytes>(blocks.at[0] + step * kStepBytes);
      dots.each([&](Ints& dot, int row, int vector) {
        const Ints codes =
            layout.bytes(blocks.at[vector / 2], step, vector % 2) ^ Ints(kSignedCodes && !kIsNarrow ? ~0x7f7f7f7f : 0);
        const Ints four = broadcast_word(activations(row)->codes + 4 * step);
        dot = kIsNarrow ? add_narrow_products(dot, codes, four) : add_products(dot, codes, four);
        pin(dot);
      });
    }
    totals.each([&](Floats& total, int row, int vector) {
      const std::byte* group = blocks.at[vector / 2] + header;
      const Ints sum(dots.sums[row][vector]);
      const Floats dot = without_zero(xsimd::to_float(kIsNarrow ? finish_narrow_sum(sum) : sum),
                                      Layout::zero(group, half, vector % 2), *activations(row), half);
      total = fma(dot, Layout::scale(group, half, vector % 2) * Floats(activations(row)->scale), total);
    });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline, gnu::flatten]] static void run(const Product& product, const TileSite& site) {
    const Layout layout(product);
    const std::int64_t ahead_step = ceil_div(kBlockBytes + Layout::kHeaderBytes, site.ahead_share);
    const std::byte* ahead = site.ahead;
    const std::byte* x = site.x;
    Tile<kRows, 2 * kPanels> totals;
    Cursors<kPanels> blocks(product, site);
    std::int64_t header = 0;
    int left_in_group = 0;
    // One loop: with a second for each group, GCC decodes all the headers first and spills them.
    for (; blocks.at[0] < site.panel + product.panel_bytes; blocks.advance(kBlockBytes), header -= kBlockBytes) {
      if (left_in_group <= 0) {
        header = -Layout::kHeaderBytes;
        lead_stream<kRows, Layout::kHeaderBytes>(blocks.at[0]);
        blocks.advance(Layout::kHeaderBytes);
        left_in_group = product.coding.group;
      }
      if constexpr (kRequestsNextPanel<kRows, kPanels>) {
        for (int line = 0; line < ahead_step; line += kCacheLine) __builtin_prefetch(ahead + line, 0, 2);
      }
      WINDLASS_UNROLL
      for (int half = 0; half < Layout::kHalves; ++half)
        add_half(totals, layout, x, product.x_stride, blocks, header, half);
      left_in_group -= kQuantisedGroup;
      ahead += ahead_step;
      x += sizeof(ActivationBlock);
    }
    store_panels(totals, product, site);
  }
};

// Each plane is multiplied as a row of its own, and the two results are added.
template <Coding kCoding>
struct TwoPlaneTiles {
  static constexpr int kMostRows = kIntegerTileRows / 2;

  template <int kRows, int kPanels>
  static void run(const Product& product, const TileSite& site) {
    constexpr int kWidth = kPanels * kPanelWidth;
    alignas(kCacheLine) float sums[2 * kRows * kWidth];
    Product planes = product;
    planes.x_stride /= 2;
    planes.out_stride = kWidth;
    TileSite own = site;
    own.out = sums;
    own.out_spacing = 1;
    IntegerTiles<kCoding>::template run<2 * kRows, kPanels>(planes, own);
    for (int i = 0; i < kRows * kPanels; ++i) {
      const int row = i / kPanels;
      const float* first = sums + 2 * row * kWidth + i % kPanels * kPanelWidth;
      add(first, first + kWidth, site.out + row * product.out_stride + i % kPanels * site.out_spacing * kPanelWidth,
          kPanelWidth);
    }
  }
};

template <Coding kCoding>
inline constexpr int kPlanesOf<TwoPlaneTiles<kCoding>> = 2;

// For codings whose groups are one block at most.
template <Coding kCoding>
[[gnu::noinline, gnu::flatten]] void widen_panel(const Product& product, const std::byte* from, std::byte* to) {
  using Layout = CodeLayout<kCoding>;
  const Layout layout(product);
  for (const std::byte* const end = from + product.panel_bytes; from < end; from += Layout::kBlockBytes) {
    std::memcpy(to, from, Layout::kHeaderBytes);
    from += Layout::kHeaderBytes;
    to += Layout::kHeaderBytes;
    WINDLASS_UNROLL
    for (int i = 0; i < 2 * kBlockSteps; ++i, to += kVectorBytes)
      layout.bytes(from, i / 2, i % 2).store_unaligned(reinterpret_cast<std::int32_t*>(to));
  }
}

// Codes that take several instructions to unpack are unpacked once for all the tiles of a panel. The sums are the same.
template <Coding kCoding>
void multiply_widened(const Product& product) {
  using Tiles = IntegerTiles<looked_up(kCoding), byte_bits(kCoding) < 8>;
  auto* const bytes = reinterpret_cast<std::byte*>(product.scratch);
  Product wide = product;
  wide.panel_bytes = product.depth / kQuantisedGroup * (Tiles::Layout::kHeaderBytes + Tiles::kBlockBytes);
  multiply_tiles<Tiles>(product, [&](const Product& own, std::int64_t row, auto rows, TileSite site) {
    if (row == 0) widen_panel<kCoding>(product, site.panel, bytes);
    site.panel = bytes;
    wide.out_stride = own.out_stride;
    Tiles::template run<rows(), 1>(wide, site);
  });
}

inline void multiply_in_integers(const Product& product) {
  if (product.x_format == RowFormat::two_planes) {
    if (product.coding.bits == 8) return multiply_panels<TwoPlaneTiles<coding::kQ8>>(product);
    return multiply_panels<TwoPlaneTiles<coding::kQ4>>(product);
  }
  with_coding(product, [&]<Coding kCoding>() {
    using Tiles = IntegerTiles<kCoding>;
    if constexpr (kCoding.levels != Levels::fp8) {  // which the back end holds as q8 for these
      if constexpr (kCoding.bits == 8 || Tiles::kByteBits == 4) {
        multiply_panels<Tiles>(product);
      } else if (product.rows > kMostStreamedRows) {
        multiply_widened<kCoding>(product);
      } else {
        with_rows<kMostStreamedRows>(product.rows, [&](auto rows) { multiply_streams<Tiles, rows()>(product); });
      }
    }
  });
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
