// Activations times coded weights, exactly: the weights are decoded to floats.
#pragma once

#include "ops/kernels/code_layout.h"

namespace windlass::cpu::WINDLASS_KERNELS {

// An E4M3 code, moved to a float's places, reads as its level over this.
inline constexpr float kFp8Shortfall = 0x1p112F;

template <class Layout>
Floats decode_byte(Ints bytes, int index, Floats scale, Floats offset) {
  if constexpr (Layout::kIsFp8) return as_floats((bytes << (24 - 8 * index) >> 4) & Ints(~0x780fffff)) * scale;
  return fma(xsimd::to_float((bytes >> (8 * index)) & Ints(0xff)), scale, offset);
}

// Calls visit(depth, panel, load) in order of depth, for adjacent panels; load(vector) gives the weights.
template <class Layout, int kPanels, class Visit>
void decode_panels(const Product& product, const std::byte* block, Visit visit) {
  constexpr int kSteps = kBlockSteps / Layout::kHalves;
  const Layout layout(product);
  Floats scales[kPanels][2];
  Floats offsets[kPanels][2];
  const auto read_header = [&](const std::byte* first, int half) {
    WINDLASS_UNROLL
    for (int i = 0; i < 2 * kPanels; ++i) {
      const std::byte* header = first + i / 2 * product.panel_bytes;
      const Floats scale = Layout::scale(header, half, i % 2);
      scales[i / 2][i % 2] = Layout::kIsFp8 ? scale * Floats(kFp8Shortfall) : scale;
      offsets[i / 2][i % 2] = -scale * Layout::zero(header, half, i % 2);
    }
  };
  const auto decode_half = [&](std::int64_t depth, int half) {
    for (int pair = half * kSteps / 2; pair < (half + 1) * kSteps / 2; ++pair) {
      WINDLASS_UNROLL
      for (int i = 0; i < 8 * kPanels; ++i) {
        const int code = i / kPanels;
        const int panel = i % kPanels;
        visit(depth + 8 * pair + code, panel, [&](int vector) {
          const Ints bytes = layout.bytes(block + panel * product.panel_bytes, 2 * pair + code / 4, vector);
          return decode_byte<Layout>(bytes, code % 4, scales[panel][vector], offsets[panel][vector]);
        });
      }
    }
  };
  for (std::int64_t depth = 0; depth < product.depth;) {
    const std::byte* header = block;
    block += Layout::kHeaderBytes;
    read_header(header, 0);
    for (const std::int64_t end = depth + product.coding.span(); depth < end;
         depth += kQuantisedGroup, block += Layout::kBlockBytes) {
      decode_half(depth, 0);
      if constexpr (Layout::kHalves == 2) {
        read_header(header, 1);
        decode_half(depth, 1);
      }
    }
  }
}

// Few rows take their weights straight from the decoder. Returns the panels done.
template <class Layout, int kRows, int kPanels>
[[gnu::noinline, gnu::flatten]] std::int64_t multiply_while_decoding(const Product& product) {
  const auto* x = reinterpret_cast<const float*>(product.x);
  const std::int64_t stride = product.x_stride / std::int64_t{sizeof(float)};
  std::int64_t panel = 0;
  for (; panel + kPanels <= product.panel_count; panel += kPanels) {
    Tile<kRows, 2> tiles[kPanels];
    decode_panels<Layout, kPanels>(product, product.panels + panel * product.panel_bytes,
                                   [&](auto depth, int i, auto load) { tiles[i].accumulate(x + depth, stride, load); });
    WINDLASS_UNROLL
    for (int i = 0; i < kPanels; ++i) tiles[i].store(product.out + (panel + i) * kPanelWidth, product.out_stride);
  }
  return panel;
}

template <class Layout>
[[gnu::noinline, gnu::flatten]] void decode_to_scratch(const Product& product, std::int64_t panel) {
  float* const scratch = product.scratch;
  decode_panels<Layout, 1>(product, product.panels + panel * product.panel_bytes, [&](auto depth, int, auto load) {
    WINDLASS_UNROLL
    for (int i = 0; i < 2; ++i) load(i).store_unaligned(scratch + depth * kPanelWidth + i * kLanes);
  });
}

// More rows decode each panel once, for the f32 tiles. So do all rows of codings that usually multiply in integers.
inline void multiply_decoded(const Product& product) {
  constexpr int kFewRows = 4;
  std::int64_t panel = 0;
  void (*decode)(const Product&, std::int64_t) = nullptr;
  with_coding(product, [&]<Coding kCoding>() {
    using Layout = CodeLayout<kCoding>;
    decode = decode_to_scratch<Layout>;
    if constexpr (kCoding == coding::kQ4 || kCoding == coding::kFp8) {
      if (product.rows > kFewRows) return;
      with_rows<kFewRows>(product.rows, [&](auto rows) {
        panel = multiply_while_decoding<Layout, rows(), rows() == 1 ? 2 : 1>(product);
      });
    }
  });
  Product decoded = product;
  decoded.panels = reinterpret_cast<const std::byte*>(product.scratch);
  decoded.panel_bytes = 0;
  decoded.panel_count = 1;
  for (; panel < product.panel_count; ++panel) {
    decode(product, panel);
    decoded.out = product.out + panel * kPanelWidth;
    multiply_panels<FloatTiles<PlainWeights<DType::f32>>>(decoded);
  }
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
