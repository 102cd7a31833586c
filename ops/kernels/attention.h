// Attention over paged keys and values, the same for one query as for many.
//
// Keys are taken in spans at fixed positions, with a running softmax. A key that a row cannot see gets a weight of
// exactly zero, which leaves the row's state as it was. Values are read only where some row of the tile sees, so
// whatever lies in a page's unused slots never reaches a sum, and pages behind a window are never looked up.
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
    // A sink is a key with no value, seen first.
    for (int row = 0; row < queries_.rows; ++row) softmax_[row] = {.largest = queries_.views[row].sink, .sum = 1};
    for (span_ = queries_.views[0].first_key / kSpanKeys * kSpanKeys; span_ < end_key(); span_ += kSpanKeys) {
      for_row_tiles<kTileRows>(queries_.rows, [&](std::int64_t first, auto rows) {
        const Keys keys{keys_in_span(first).begin, keys_in_span(first + rows() - 1).end};
        if (keys.begin >= keys.end) return;
        score<rows()>(first, keys);
        weigh(first, rows(), keys);
        mix<rows()>(first, keys);
      });
    }
    for (int row = 0; row < queries_.rows; ++row) scale(out(row), 1 / softmax_[row].sum, out(row), queries_.stride);
  }

 private:
  // Counted from the start of the span.
  struct Keys {
    int begin;
    int end;

    int page_begin() const { return begin / kPageTokens * kPageTokens; }
  };

  // A tile of scores may begin at the span's last page.
  static constexpr int kWeightStride = kSpanKeys + 4 * kLanes;
  static constexpr int kElement = size_of(kType);
  // Few rows need more vectors to hide the latency of their sums.
  static constexpr int vectors_for(int rows) { return rows <= kRegisters / 8 ? 4 : 2; }

  float* out(std::int64_t row) const { return queries_.out + row * queries_.stride; }
  int end_key() const { return queries_.views[queries_.rows - 1].end_key; }
  Keys keys_in_span(std::int64_t row) const {
    const QueryView& view = queries_.views[row];
    return {std::max(view.first_key - span_, 0), std::min(view.end_key - span_, int{kSpanKeys})};
  }
  std::int64_t page_offset(int key) const {
    return head_.pages[head_.first_page + (span_ + key) / kPageTokens] * head_.page_stride;
  }

  template <int kRows>
  [[gnu::noinline, gnu::flatten]] void score(std::int64_t first, Keys keys) {
    constexpr int kVectors = vectors_for(kRows);
    constexpr int kPages = ceil_div(kVectors * kLanes, kPageTokens);
    const std::int64_t stride = queries_.stride;
    const float* q = queries_.q + first * stride;
    const int channels = head_.head_size;
    const int last_key = end_key() - span_ - 1;
    for (int key = keys.page_begin(); key < keys.end; key += kVectors * kLanes) {
      const std::byte* columns[kVectors];
      WINDLASS_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const int at = key + vector * kLanes < keys.end ? key + vector * kLanes : key;  // the next page may not exist
        columns[vector] = head_.keys + page_offset(at) + at % kPageTokens * kElement;
      }
      // Pages lie anywhere, so the processor cannot guess the next. These ones' values are wanted soon.
      const std::byte* wanted[2 * kPages];
      WINDLASS_UNROLL
      for (int page = 0; page < kPages; ++page) {
        wanted[2 * page] = head_.values + page_offset(std::min(key + page * kPageTokens, keys.end - 1));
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
      tile.each([&](Floats& sum, int row, int) { sum *= Floats(queries_.views[first + row].scale); });
      tile.store(&weights_[0][key], kWeightStride);
    }
  }

  // Turns scores into weights, and brings each row's sums to the scale of its new largest score.
  [[gnu::noinline, gnu::flatten]] void weigh(std::int64_t first, int rows, Keys keys) {
    const int begin = keys.page_begin();  // so that a key's lane depends only on its position
    const std::int64_t count = round_up(keys.end, kLanes) - begin;
    for (int row = 0; row < rows; ++row) {
      float* weights = weights_[row] + begin;
      const Keys seen = keys_in_span(first + row);
      if (seen.begin >= seen.end) {
        std::memset(weights, 0, count * sizeof(float));
        continue;
      }
      for (int key = 0; key < seen.begin - begin; ++key) weights[key] = -kInfinity;
      for (int key = seen.end - begin; key < count; ++key) weights[key] = -kInfinity;
      Span& state = softmax_[first + row];
      const float top = std::max(state.largest, largest(weights, count));
      if (top > state.largest) {
        const float shrink = max_of(exp(Floats(state.largest - top)));
        scale(out(first + row), shrink, out(first + row), queries_.stride);
        state = {.largest = top, .sum = state.sum * shrink};
      }
      state.sum += exponentiate(weights, top, 1, weights, count).sum;
    }
  }

  // Lanes past the head's last channel read the next token's values; nobody reads their sums.
  template <int kRows>
  [[gnu::noinline, gnu::flatten]] void mix(std::int64_t first, Keys keys) {
    constexpr int kVectors = vectors_for(kRows);
    const std::int64_t stride = queries_.stride;
    const std::int64_t token_bytes = head_.head_size * kElement;
    for (int channel = 0; channel < head_.head_size; channel += kVectors * kLanes) {
      Tile<kRows, kVectors> tile;
      for (int key = keys.begin; key < keys.end;) {
        const std::byte* values =
            head_.values + page_offset(key) + key % kPageTokens * token_bytes + channel * kElement;
        const int end = std::min((key / kPageTokens + 1) * kPageTokens, keys.end);
        for (; key < end; ++key, values += token_bytes) {
          tile.accumulate(&weights_[0][key], kWeightStride,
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
  alignas(kCacheLine) float weights_[kTileRows][kWeightStride];
};

inline void attend(const PagedHead& head, const Queries& queries) {
  if (head.type == DType::bf16) return Attention<DType::bf16>(head, queries).run();
  if (head.type == DType::f16) return Attention<DType::f16>(head, queries).run();
  if (head.type == DType::fp8) return Attention<DType::fp8>(head, queries).run();
  Attention<DType::f32>(head, queries).run();
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
