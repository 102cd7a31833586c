// Attention over paged keys and values, the same for one query as for many.
//
// Keys are taken in spans at fixed positions, with a running softmax. A key that a row cannot see gets a weight of
// exactly zero, which leaves the row's state as it was. Values are read only as far as the tile's last row sees, so
// whatever lies in a page's unused slots never reaches a sum.
#pragma once

#include <algorithm>

#include "ops/kernels/rows.h"
#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

inline constexpr int kSpanKeys = 256;

template <DType kType>
class Attention {
 public:
  Attention(const PagedHead& head, const Queries& queries) : head_(head), queries_(queries) {}

  void run() {
    std::memset(queries_.out, 0, queries_.rows * queries_.stride * sizeof(float));
    for (int row = 0; row < queries_.rows; ++row) softmax_[row] = {.largest = -kInfinity, .sum = 0};
    for (span_ = 0; span_ < queries_.visible[queries_.rows - 1]; span_ += kSpanKeys) {
      for_row_tiles<kTileRows>(queries_.rows, [&](std::int64_t first, auto rows) {
        const int keys = keys_in_span(first + rows() - 1);
        if (keys <= 0) return;
        score<rows()>(first, keys);
        weigh(first, rows(), keys);
        mix<rows()>(first, keys);
      });
    }
    for (int row = 0; row < queries_.rows; ++row) scale(out(row), 1 / softmax_[row].sum, out(row), queries_.stride);
  }

 private:
  static constexpr int kElement = size_of(kType);
  // Few rows need more vectors to hide the latency of their sums.
  static constexpr int vectors_for(int rows) { return rows <= kRegisters / 8 ? 4 : 2; }

  float* out(std::int64_t row) const { return queries_.out + row * queries_.stride; }
  int keys_in_span(std::int64_t row) const { return std::min(queries_.visible[row] - span_, int{kSpanKeys}); }
  std::int64_t page_offset(int key) const { return head_.pages[(span_ + key) / kPageTokens] * head_.page_stride; }

  template <int kRows>
  [[gnu::noinline, gnu::flatten]] void score(std::int64_t first, int keys) {
    constexpr int kVectors = vectors_for(kRows);
    constexpr int kPages = ceil_div(kVectors * kLanes, kPageTokens);
    const std::int64_t stride = queries_.stride;
    const float* q = queries_.q + first * stride;
    const int channels = head_.head_size;
    const int last_key = queries_.visible[queries_.rows - 1] - span_ - 1;
    for (int key = 0; key < keys; key += kVectors * kLanes) {
      const std::byte* columns[kVectors];
      WINDLASS_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const int at = key + vector * kLanes < keys ? key + vector * kLanes : key;  // the next page may not exist
        columns[vector] = head_.keys + page_offset(at) + at % kPageTokens * kElement;
      }
      // Pages lie anywhere, so the processor cannot guess the next. These ones' values are wanted soon.
      const std::byte* wanted[2 * kPages];
      WINDLASS_UNROLL
      for (int page = 0; page < kPages; ++page) {
        wanted[2 * page] = head_.values + page_offset(std::min(key + page * kPageTokens, keys - 1));
        wanted[2 * page + 1] = head_.keys + page_offset(std::min(key + (kPages + page) * kPageTokens, last_key));
      }
      Tile<kRows, kVectors> tile;
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const std::int64_t offset = channel * kPageTokens * kElement;
        if (first == 0) {
          WINDLASS_UNROLL
          for (int i = 0; i < 2 * kPages; ++i) __builtin_prefetch(wanted[i] + offset, 0, 2);
        }
        tile.accumulate(q + channel, stride, [&](int vector) { return load_as<kType>(columns[vector] + offset); });
      }
      tile.each([&](Floats& sum, int, int) { sum *= Floats(queries_.scale); });
      tile.store(&weights_[0][key], kSpanKeys);
    }
  }

  // Turns scores into weights, and brings each row's sums to the scale of its new largest score.
  [[gnu::noinline, gnu::flatten]] void weigh(std::int64_t first, int rows, int keys) {
    const std::int64_t padded = round_up(keys, kLanes);
    for (int row = 0; row < rows; ++row) {
      float* weights = weights_[row];
      for (int key = std::max(keys_in_span(first + row), 0); key < padded; ++key) weights[key] = -kInfinity;
      Span& state = softmax_[first + row];
      const float top = std::max(state.largest, largest(weights, padded));
      if (top > state.largest) {
        const float shrink = max_of(exp(Floats(state.largest - top)));
        scale(out(first + row), shrink, out(first + row), queries_.stride);
        state = {.largest = top, .sum = state.sum * shrink};
      }
      state.sum += exponentiate(weights, top, 1, weights, padded).sum;
    }
  }

  // Lanes past the head's last channel read the next token's values; nobody reads their sums.
  template <int kRows>
  [[gnu::noinline, gnu::flatten]] void mix(std::int64_t first, int keys) {
    constexpr int kVectors = vectors_for(kRows);
    const std::int64_t stride = queries_.stride;
    const std::int64_t token_bytes = head_.head_size * kElement;
    for (int channel = 0; channel < head_.head_size; channel += kVectors * kLanes) {
      Tile<kRows, kVectors> tile;
      for (int page = 0; page < keys; page += kPageTokens) {
        const std::byte* values = head_.values + page_offset(page) + channel * kElement;
        const int end = std::min(page + kPageTokens, keys);
        for (int key = page; key < end; ++key, values += token_bytes) {
          tile.accumulate(&weights_[0][key], kSpanKeys,
                          [&](int vector) { return load_as<kType>(values + vector * kLanes * kElement); });
        }
      }
      float* sums = out(first) + channel;
      tile.each([&](Floats& sum, int row, int vector) {
        sum += Floats::load_unaligned(sums + row * stride + vector * kLanes);
      });
      tile.store(sums, stride);
    }
  }

  const PagedHead head_;
  const Queries queries_;
  int span_ = 0;  // its first key
  Span softmax_[Queries::kMaxRows];
  alignas(kCacheLine) float weights_[kTileRows][kSpanKeys];
};

inline void attend(const PagedHead& head, const Queries& queries) {
  if (head.type == DType::bf16) return Attention<DType::bf16>(head, queries).run();
  if (head.type == DType::f16) return Attention<DType::f16>(head, queries).run();
  Attention<DType::f32>(head, queries).run();
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
