// Attention with no mask. Each lane is a query, so keys and values are read as they lie, and a softmax never crosses
// lanes. Keys are taken in spans, with a running softmax.
#pragma once

#include <algorithm>

#include "ops/kernels/tile.h"

namespace windlass::cpu::WINDLASS_KERNELS {

inline constexpr int kSegmentQueries = 2 * kLanes;

template <int kVectors>
class SegmentAttention {
 public:
  SegmentAttention(const SegmentHead& head, float* scratch)
      : head_(head), queries_(scratch), sums_(scratch + std::int64_t{head.head_size} * kWidth) {}

  void run(float* rows, int count) {
    const int channels = head_.head_size;
    std::memset(queries_, 0, (2 * channels + kTileRows) * kWidth * sizeof(float));
    for (int row = 0; row < count; ++row) {
      for (int channel = 0; channel < channels; ++channel)
        queries_[channel * kWidth + row] = rows[row * channels + channel];
    }
    for (int lane = 0; lane < kWidth; ++lane) largest_[lane] = -kInfinity;
    for (std::int64_t first = 0; first < head_.tokens; first += kSpan) {
      const auto keys = static_cast<int>(std::min<std::int64_t>(head_.tokens - first, int{kSpan}));
      score(head_.keys + first * channels, keys);
      weigh(keys);
      mix(head_.values + first * channels, keys);
    }
    for (int vector = 0; vector < kVectors; ++vector) {
      const Floats factor = Floats(1.0F) / load(total_, 0, vector);
      for (int channel = 0; channel < channels; ++channel)
        store(sums_, channel, vector, load(sums_, channel, vector) * factor);
    }
    for (int row = 0; row < count; ++row) {
      for (int channel = 0; channel < channels; ++channel)
        rows[row * channels + channel] = sums_[channel * kWidth + row];
    }
  }

 private:
  static constexpr int kWidth = kVectors * kLanes;
  static constexpr int kSpan = 16 * kTileRows;

  static Floats load(const float* matrix, std::int64_t row, int vector) {
    return Floats::load_unaligned(matrix + row * kWidth + vector * kLanes);
  }
  static void store(float* matrix, std::int64_t row, int vector, Floats values) {
    values.store_unaligned(matrix + row * kWidth + vector * kLanes);
  }

  // The last tile runs past the keys; nobody reads those scores.
  [[gnu::noinline, gnu::flatten]] void score(const float* keys, int count) {
    const std::int64_t channels = head_.head_size;
    const float* queries = queries_;
    for (std::int64_t key = 0; key < count; key += kTileRows) {
      Tile<kTileRows, kVectors> tile;
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        tile.accumulate(keys + key * channels + channel, channels,
                        [&](int vector) { return load(queries, channel, vector); });
      }
      tile.each([scale = Floats(head_.scale)](Floats& sum, int, int) { sum *= scale; });
      tile.store(weights_ + key * kWidth, kWidth);
    }
  }

  [[gnu::noinline, gnu::flatten]] void weigh(int count) {
    for (int vector = 0; vector < kVectors; ++vector) {
      Floats top = load(largest_, 0, vector);
      for (int key = 0; key < count; ++key) top = xsimd::max(top, load(weights_, key, vector));
      const Floats shrink = exp(load(largest_, 0, vector) - top);
      Floats total(0.0F);
      for (int key = 0; key < count; ++key) {
        const Floats weight = exp(load(weights_, key, vector) - top);
        store(weights_, key, vector, weight);
        total += weight;
      }
      store(largest_, 0, vector, top);
      store(shrink_, 0, vector, shrink);
      store(total_, 0, vector, fma(load(total_, 0, vector), shrink, total));
    }
  }

  // The last tile runs into the next token's values; nobody reads those sums.
  [[gnu::noinline, gnu::flatten]] void mix(const float* values, int count) {
    const std::int64_t channels = head_.head_size;
    float* const sums = sums_;
    for (std::int64_t channel = 0; channel < channels; channel += kTileRows) {
      Tile<kTileRows, kVectors> tile;
      for (std::int64_t key = 0; key < count; ++key) {
        tile.accumulate(values + key * channels + channel, 1, [&](int vector) { return load(weights_, key, vector); });
      }
      tile.each([&](Floats& sum, int row, int vector) {
        sum = fma(load(sums, channel + row, vector), load(shrink_, 0, vector), sum);
      });
      tile.store(sums + channel * kWidth, kWidth);
    }
  }

  const SegmentHead head_;
  float* queries_;  // these two are [channel][query]
  float* sums_;
  alignas(kCacheLine) float weights_[kSpan * kWidth];
  float largest_[kWidth];
  float shrink_[kWidth];  // brings the sums so far to the scale of the span's largest score
  float total_[kWidth] = {};
};

inline void attend_segment(const SegmentHead& head, float* rows, int count, float* scratch) {
  if (count <= kLanes) return SegmentAttention<1>(head, scratch).run(rows, count);
  SegmentAttention<2>(head, scratch).run(rows, count);
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
