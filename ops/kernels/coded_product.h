// Activations times quantised weights, in integers or exactly.
//
// In integers, each block of 32 is summed without rounding, and the blocks are then scaled and added in order.
#pragma once

#include <algorithm>

#include "ops/kernels/integer_dot.h"
#include "ops/kernels/product.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// Plain loops of fixed length, which the compiler vectorises at any width. Magnitudes are compared as integers, where
// NaN is the largest, so a non-finite activation makes the scale, and so the products, non-finite.
inline void quantise_block(const float* x, bool limit_pairs, ActivationBlock& block) {
  constexpr float kSmallest = 1e-30F;
  const auto magnitude = [](float value) { return std::bit_cast<std::int32_t>(value) & 0x7fffffff; };
  std::int32_t top = 0;
  for (int i = 0; i < kQuantisedGroup; ++i) top = std::max(top, magnitude(x[i]));
  if (limit_pairs) {
    for (int i = 0; i < kQuantisedGroup / 2; ++i) top = std::max(top, magnitude(x[2 * i] + x[2 * i + 1]));
  }
  const auto largest = std::bit_cast<float>(top);
  const float factor = largest > kSmallest ? 127 / largest : 0;
  std::int32_t rounded[kQuantisedGroup];
  std::int32_t sum = 0;
  for (int i = 0; i < kQuantisedGroup; ++i) {
    rounded[i] = std::bit_cast<std::int32_t>(x[i] * factor + kRounder) & 0xff;
    sum += (rounded[i] ^ 0x80) - 0x80;
  }
  for (int i = 0; i < kQuantisedGroup; ++i) block.codes[i] = static_cast<std::int8_t>(rounded[i]);
  block.scale = largest * (1.0F / 127);
  block.negated_sum = static_cast<float>(-sum);
  block.offset_at_8_bits = kSignedCodes ? 0 : -kZeroAt8Bits * sum;
}

inline void quantise(const float* x, PanelFormat weights, ActivationBlock* to, std::int64_t blocks) {
  const bool limit_pairs = kPairsSaturate && weights == PanelFormat::q8;
  for (std::int64_t block = 0; block < blocks; ++block)
    quantise_block(x + block * kQuantisedGroup, limit_pairs, to[block]);
}

// A group of a panel begins with its scales and, at 4 bits, its zeros.
template <int kBits>
struct GroupHeader {
  static constexpr int kBytes = kPanelWidth * (kBits == 4 ? 3 : 2);

  const std::byte* bytes;

  Floats scale(int vector) const { return load_f16(bytes + vector * kLanes * 2); }
  Floats zero(int vector) const { return xsimd::to_float(load_bytes(bytes + kPanelWidth * 2 + vector * kLanes)); }
};

template <int kBits>
struct IntegerTiles {
  static constexpr int kMostRows = kIntegerTileRows;
  static constexpr int kBlockBytes = kPanelWidth * kQuantisedGroup * kBits / 8;

  // The codes that meet activations 4 * step to 4 * step + 3.
  static Ints load_codes(const std::byte* block, int step, int vector) {
    if constexpr (kBits == 8) {
      return load_ints(block + (2 * step + vector) * kVectorBytes) ^ Ints(kSignedCodes ? ~0x7f7f7f7f : 0);
    }
    return (load_ints(block + (step / 2 * 2 + vector) * kVectorBytes) >> (step % 2 * 4)) & Ints(0x0f0f0f0f);
  }

  // The panels take turns a cache line at a time, which keeps all their streams moving. `header` is from each block.
  template <int kRows, int kVectors>
  static void add_block(Tile<kRows, kVectors>& totals, const std::byte* x, std::int64_t stride,
                        const Cursors<kVectors / 2>& blocks, std::int64_t header) {
    const auto activations = [&](int row) { return reinterpret_cast<const ActivationBlock*>(x + row * stride); };
    Tile<kRows, kVectors, Ints> dots;
    dots.each([&](Ints& dot, int row, int) { dot = Ints(kBits == 8 ? activations(row)->offset_at_8_bits : 0); });
    WINDLASS_UNROLL
    for (int step = 0; step < kQuantisedGroup / 4; ++step) {
      constexpr int kStepBytes = kBlockBytes / (kQuantisedGroup / 4);
      lead_stream<kRows, kStepBytes>(blocks.at[0] + step * kStepBytes);
      dots.each([&](Ints& dot, int row, int vector) {
        const Ints codes = load_codes(blocks.at[vector / 2], step, vector % 2);
        const Ints four = broadcast_word(activations(row)->codes + 4 * step);
        dot = kBits == 8 ? add_products(dot, codes, four) : add_nibble_products(dot, codes, four);
        pin(dot);
      });
    }
    totals.each([&](Floats& total, int row, int vector) {
      const GroupHeader<kBits> group{blocks.at[vector / 2] + header};
      const Ints sum(dots.sums[row][vector]);
      Floats dot = xsimd::to_float(kBits == 8 ? sum : finish_nibble_sum(sum));
      if constexpr (kBits == 4) dot = fma(group.zero(vector % 2), Floats(activations(row)->negated_sum), dot);
      total = fma(dot, group.scale(vector % 2) * Floats(activations(row)->scale), total);
    });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline, gnu::flatten]] static void run(const Product& product, const TileSite& site) {
    const std::int64_t ahead_step = ceil_div(kBlockBytes + GroupHeader<kBits>::kBytes, site.ahead_share);
    const std::byte* ahead = site.ahead;
    const std::byte* x = site.x;
    Tile<kRows, 2 * kPanels> totals;
    Cursors<kPanels> blocks(product, site);
    std::int64_t header = 0;
    int left_in_group = 0;
    // One loop: with a second for each group, GCC decodes all the headers first and spills them.
    for (; blocks.at[0] < site.panel + product.panel_bytes; blocks.advance(kBlockBytes), header -= kBlockBytes) {
      if (left_in_group == 0) {
        header = -GroupHeader<kBits>::kBytes;
        lead_stream<kRows, GroupHeader<kBits>::kBytes>(blocks.at[0]);
        blocks.advance(GroupHeader<kBits>::kBytes);
        left_in_group = product.group;
      }
      if constexpr (kRequestsNextPanel<kRows, kPanels>) {
        for (int line = 0; line < ahead_step; line += kCacheLine) __builtin_prefetch(ahead + line, 0, 2);
      }
      add_block(totals, x, product.x_stride, blocks, header);
      left_in_group -= kQuantisedGroup;
      ahead += ahead_step;
      x += sizeof(ActivationBlock);
    }
    store_panels(totals, product, site);
  }
};

// Calls visit(depth, panel, load) in order of depth, for adjacent panels; load(vector) gives the weights exactly.
template <int kBits, int kPanels, class Visit>
void decode_panels(const Product& product, const std::byte* block, Visit visit) {
  constexpr int kCodesInWord = 32 / kBits;
  for (std::int64_t depth = 0; depth < product.depth;) {
    Floats scales[kPanels][2];
    Floats offsets[kPanels][2];
    WINDLASS_UNROLL
    for (int i = 0; i < 2 * kPanels; ++i) {
      const GroupHeader<kBits> header{block + i / 2 * product.panel_bytes};
      scales[i / 2][i % 2] = header.scale(i % 2);
      offsets[i / 2][i % 2] = -header.scale(i % 2) * (kBits == 4 ? header.zero(i % 2) : Floats(kZeroAt8Bits));
    }
    block += GroupHeader<kBits>::kBytes;
    for (const std::int64_t end = depth + product.group; depth < end;
         depth += kCodesInWord, block += 2 * kVectorBytes) {
      WINDLASS_UNROLL
      for (int i = 0; i < kCodesInWord * kPanels; ++i) {
        const int code = i / kPanels;
        const int panel = i % kPanels;
        visit(depth + code, panel, [&](int vector) {
          const Ints word = load_ints(block + panel * product.panel_bytes + vector * kVectorBytes);
          const Ints codes = (word >> (code % 4 * 8 + code / 4 * 4)) & Ints((1 << kBits) - 1);
          return fma(xsimd::to_float(codes), scales[panel][vector], offsets[panel][vector]);
        });
      }
    }
  }
}

// Few rows take their weights straight from the decoder. Returns the panels done.
template <int kBits, int kRows, int kPanels>
[[gnu::noinline, gnu::flatten]] std::int64_t multiply_while_decoding(const Product& product) {
  const auto* x = reinterpret_cast<const float*>(product.x);
  const std::int64_t stride = product.x_stride / std::int64_t{sizeof(float)};
  std::int64_t panel = 0;
  for (; panel + kPanels <= product.panel_count; panel += kPanels) {
    Tile<kRows, 2> tiles[kPanels];
    decode_panels<kBits, kPanels>(product, product.panels + panel * product.panel_bytes,
                                  [&](auto depth, int i, auto load) { tiles[i].accumulate(x + depth, stride, load); });
    WINDLASS_UNROLL
    for (int i = 0; i < kPanels; ++i) tiles[i].store(product.out + (panel + i) * kPanelWidth, product.out_stride);
  }
  return panel;
}

// More rows decode each panel once into scratch, for the f32 tiles.
template <int kBits>
void multiply_decoded(const Product& product) {
  constexpr int kFewRows = 4;
  std::int64_t panel = 0;
  if (kBits == 4 && product.rows <= kFewRows) {
    with_rows<kFewRows>(product.rows,
                        [&](auto rows) { panel = multiply_while_decoding<4, rows(), rows() == 1 ? 2 : 1>(product); });
  }
  Product decoded = product;
  decoded.panels = reinterpret_cast<const std::byte*>(product.scratch);
  decoded.panel_bytes = 0;
  decoded.panel_count = 1;
  for (; panel < product.panel_count; ++panel) {
    decode_panels<kBits, 1>(product, product.panels + panel * product.panel_bytes, [&](auto depth, int, auto load) {
      WINDLASS_UNROLL
      for (int i = 0; i < 2; ++i) load(i).store_unaligned(product.scratch + depth * kPanelWidth + i * kLanes);
    });
    decoded.out = product.out + panel * kPanelWidth;
    multiply_panels<FloatTiles<PlainWeights<DType::f32>>>(decoded);
  }
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
