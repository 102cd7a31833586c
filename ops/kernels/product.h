// Activations times packed weights, in floating point.
#pragma once

#include <algorithm>

#include "ops/kernels/rows.h"
#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

inline constexpr int kPanelWidth = 2 * kLanes;

// A Xeon or Zen 3 core draws most from memory when its own prefetcher follows several streams. A Zen 5 core draws most
// from one stream that is requested well ahead, and only Zen cores are given the bf16 kernels.
#if defined(__AVX512BF16__)
inline constexpr int kStreams = 1;
#else
inline constexpr int kStreams = kMostStreams;
#endif
inline constexpr int kStreamLead = 8192;  // in bytes

template <int kRows>
inline constexpr bool kLeadsStream = kStreams == 1 && kRows <= kMostStreamedRows;
// Otherwise, a tile of one panel requests its share of the next.
template <int kRows, int kPanels>
inline constexpr bool kRequestsNextPanel = kPanels == 1 && !kLeadsStream<kRows>;

// A place in a product's panels and rows, and the memory to request while working there.
struct TileSite {
  const std::byte* x;
  const std::byte* panel;
  float* out;
  const std::byte* ahead;
  std::int64_t ahead_share;  // each tile of a panel requests one such part of the next
  std::int64_t spacing = 1;  // in panels, between those of one tile
  std::int64_t out_spacing = spacing;
};

// Where each of a tile's panels is being read.
template <int kPanels>
struct Cursors {
  const std::byte* at[kPanels];

  Cursors(const Product& product, const TileSite& site) {
    WINDLASS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) at[panel] = site.panel + panel * site.spacing * product.panel_bytes;
  }

  // If GCC sees that they move together, it keeps one of them, and a spilled offset for every load.
  void advance(std::int64_t bytes) {
    WINDLASS_UNROLL
    for (const std::byte*& cursor : at) {
      cursor += bytes;
      asm("" : "+r"(cursor));
    }
  }
};

template <int kRows, int kVectors>
void store_panels(Tile<kRows, kVectors>& tile, const Product& product, const TileSite& site) {
  float* const out = site.out;
  const std::int64_t row_stride = product.out_stride;
  const std::int64_t panel_stride = site.out_spacing * kPanelWidth;
  tile.each([&](Floats& sum, int row, int vector) {
    sum.store_unaligned(out + row * row_stride + vector / 2 * panel_stride + vector % 2 * kLanes);
  });
}

// To be called as each few lines are read: requests made in bursts stall.
template <int kRows, int kBytes>
void lead_stream(const std::byte* reading) {
  if constexpr (kLeadsStream<kRows>) {
    WINDLASS_UNROLL
    for (int line = 0; line < kBytes; line += kCacheLine) __builtin_prefetch(reading + kStreamLead + line);
  }
}

// `load(step, depth, vector)` reads from a step of a panel, which is two values deep.
template <DType kType>
struct PlainWeights {
  static constexpr int kStepBytes = 2 * kPanelWidth * size_of(kType);

  static Floats load(const std::byte* step, int depth, int vector) {
    return load_as<kType>(step + (depth * kPanelWidth + vector * kLanes) * size_of(kType));
  }
};

struct PairedBf16Weights {
  static constexpr int kStepBytes = 2 * kVectorBytes;

  static Floats load(const std::byte* step, int depth, int vector) {
    const Ints pairs = load_ints(step + vector * kVectorBytes);
    return as_floats(depth == 0 ? pairs << 16 : pairs & Ints(~0xffff));
  }
};

template <class Weights>
struct FloatTiles {
  static constexpr int kMostRows = kTileRows;

  template <int kRows, int kPanels>
  [[gnu::noinline, gnu::flatten]] static void run(const Product& product, const TileSite& site) {
    const std::int64_t stride = product.x_stride / std::int64_t{sizeof(float)};
    const std::int64_t ahead_step = ceil_div(Weights::kStepBytes, site.ahead_share);
    const auto* x = reinterpret_cast<const float*>(site.x);
    const float* const end = x + product.depth;
    const std::byte* ahead = site.ahead;
    Tile<kRows, 2 * kPanels> tile;
    for (Cursors<kPanels> steps(product, site); x < end;
         x += 2, steps.advance(Weights::kStepBytes), ahead += ahead_step) {
      if constexpr (kRequestsNextPanel<kRows, kPanels>) prefetch<Weights::kStepBytes>(ahead);
      lead_stream<kRows, Weights::kStepBytes>(steps.at[0]);
      WINDLASS_UNROLL
      for (int depth = 0; depth < 2; ++depth) {
        tile.accumulate(x + depth, stride,
                        [&](int vector) { return Weights::load(steps.at[vector / 2], depth, vector % 2); });
      }
    }
    store_panels(tile, product, site);
  }
};

#if defined(__AVX512BF16__)
inline constexpr bool kMultipliesBf16 = true;

struct Bf16Tiles {
  static constexpr int kMostRows = kTileRows;

  template <int kRows, int kPanels>
  [[gnu::noinline, gnu::flatten]] static void run(const Product& product, const TileSite& site) {
    constexpr int kStepBytes = PairedBf16Weights::kStepBytes;
    static_assert(kPanels == 1, "these kernels read one stream");
    const std::int64_t stride = product.x_stride;
    const std::int64_t ahead_step = ceil_div(kStepBytes, site.ahead_share);
    const std::byte* ahead = site.ahead;
    // Two pointers reach eight rows with no arithmetic between the products, which a busy sibling thread would slow.
    const std::byte* halves[] = {site.x, site.x + kMostRows / 2 * stride};
    const std::byte* const end = site.panel + product.panel_bytes;
    Tile<kRows, 2> tile;
    for (const std::byte* step = site.panel; step < end; step += kStepBytes, ahead += ahead_step) {
      if constexpr (kRequestsNextPanel<kRows, kPanels>) prefetch<kStepBytes>(ahead);
      lead_stream<kRows, kStepBytes>(step);
      const __m512i weights[] = {load_ints(step), load_ints(step + kVectorBytes)};
      tile.each([&](Floats& sum, int row, int vector) {
        const Ints pair = broadcast_word(halves[row / (kMostRows / 2)] + row % (kMostRows / 2) * stride);
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum.data) : "v"(weights[vector]), "v"(pair.data));
      });
      WINDLASS_UNROLL
      for (const std::byte*& half : halves) {
        half += 2 * size_of(DType::bf16);
        asm("" : "+r"(half));
      }
    }
    store_panels(tile, product, site);
  }
};
#else
inline constexpr bool kMultipliesBf16 = false;
using Bf16Tiles = FloatTiles<PairedBf16Weights>;  // never given bf16 rows
#endif

// How many rows of sums a row of activations takes.
template <class Tiles>
inline constexpr int kPlanesOf = 1;

// Few rows wait on memory, so they read long streams of panels. The last may be shorter.
template <class Tiles, int kRows>
void multiply_streams(const Product& product) {
  constexpr int kAtOnce = std::max(1, kStreams / (kRows * kPlanesOf<Tiles>));
  const std::int64_t length = ceil_div(product.panel_count, kAtOnce);
  for (std::int64_t panel = 0; panel < length; ++panel) {
    const std::byte* weights = product.panels + panel * product.panel_bytes;
    const TileSite site{product.x, weights, product.out + panel * kPanelWidth, weights, 1, length};
    with_rows<kAtOnce>(ceil_div(product.panel_count - panel, length),
                       [&](auto streams) { Tiles::template run<kRows, streams()>(product, site); });
  }
}

// Calls visit(row, column, constant rows, site) for each tile of one panel. The site has no `out` yet.
template <class Tiles, class Visit>
void for_tiles(const Product& product, Visit visit) {
  const std::int64_t tiles = ceil_div(product.rows, Tiles::kMostRows);
  const std::int64_t share = product.panel_bytes / tiles;
  for (std::int64_t panel = 0; panel < product.panel_count; ++panel) {
    const std::byte* weights = product.panels + panel * product.panel_bytes;
    const std::byte* ahead = weights + product.panel_bytes;
    for_row_tiles<Tiles::kMostRows>(product.rows, [&](std::int64_t row, auto rows) {
      visit(row, panel * kPanelWidth, rows,
            TileSite{product.x + row * product.x_stride, weights, nullptr, ahead, tiles});
      ahead += share;
    });
  }
}

// Finishes a tile whose rows are adjacent. `element` is where it begins in the destination.
[[gnu::noinline, gnu::flatten]] inline void finish_tile(const Destination& to, float* tile, std::int64_t rows,
                                                        std::int64_t column, std::int64_t element) {
  for (std::int64_t row = 0; to.bias != nullptr && row < rows; ++row)
    add(tile + row * kPanelWidth, to.bias + column, tile + row * kPanelWidth, kPanelWidth);
  if (to.activation != Activation::none) activate(to.activation, tile, tile, rows * kPanelWidth);
  for (; rows > 0; --rows, tile += kPanelWidth, element += to.stride) {
    to.residual != nullptr ? add(tile, to.residual + element, to.out + element, kPanelWidth)
                           : map(tile, to.out + element, kPanelWidth, [](Floats v) { return v; });
  }
}

// Calls run(product, first row, constant rows, site) for each tile. Any destination's lines arrive meanwhile.
template <class Tiles, class Run>
void multiply_tiles(Product product, Run run) {
  const Destination to = product.destination;
  alignas(kCacheLine) float tile[Tiles::kMostRows * kPanelWidth];
  if (to.out != nullptr) product.out_stride = kPanelWidth;
  for_tiles<Tiles>(product, [&](std::int64_t row, std::int64_t column, auto rows, TileSite site) {
    const std::int64_t element = row * to.stride + column;
    for (std::int64_t next = 0; to.out != nullptr && next < rows(); ++next) {
      prefetch<kPanelWidth * sizeof(float)>(to.out + element + next * to.stride);
      if (to.residual != nullptr) prefetch<kPanelWidth * sizeof(float)>(to.residual + element + next * to.stride);
    }
    site.out = to.out != nullptr ? tile : product.out + row * product.out_stride + column;
    run(product, row, rows, site);
    if (to.out != nullptr) finish_tile(to, tile, rows(), column, element);
  });
}

template <class Tiles>
void multiply_panels(const Product& product) {
  if (product.rows <= kMostStreamedRows) {
    return with_rows<kMostStreamedRows>(product.rows, [&](auto rows) { multiply_streams<Tiles, rows()>(product); });
  }
  multiply_tiles<Tiles>(product, [](const Product& own, std::int64_t, auto rows, const TileSite& site) {
    Tiles::template run<rows(), 1>(own, site);
  });
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
