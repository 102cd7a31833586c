// Attention with no mask. Each lane is a query, so keys and values are read as they lie, and a softmax never crosses
// lanes. Keys are taken in spans, with a running softmax.
#pragma once

#include <algorithm>

#include "ops/kernels/rounded_segment.h"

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
    if (head_.is_rounded) round_queries();
    for (std::int64_t first = 0; first < head_.tokens; first += kSpan) {
      const auto keys = static_cast<int>(std::min<std::int64_t>(head_.tokens - first, int{kSpan}));
      if (head_.is_rounded) {
        add_rounded_span(head_.keys + first * channels, head_.values + first * channels, keys);
        continue;
      }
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
  static constexpr int kSpan = kSegmentSpan;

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

  void round_queries() {
    for (int vector = 0; vector < kVectors; ++vector) {
      Ints tops(0);
      for (int channel = 0; channel < head_.head_size; ++channel)
        tops = xsimd::max(tops, magnitudes(load(queries_, channel, vector)));
      const Floats scale = scale_for(tops, largest_query_word(head_.head_size));
      const Floats factor = Floats(1.0F) / scale;
      for (int channel = 0; channel < head_.head_size; channel += 2) {
        store(queries_, channel / 2, vector,
              round_pair(load(queries_, channel, vector) * factor, load(queries_, channel + 1, vector) * factor));
      }
      store(query_scales_, 0, vector, scale * Floats(head_.scale));
    }
  }

  void add_rounded_span(const float* keys, const float* values, int count) {
    SpanScales scales{};
    std::memcpy(&scales, keys + SpanScales::place(count, head_.head_size), sizeof scales);
    score_pairs(keys, count, scales.keys);
    weigh_in_pairs(count, scales.values);
    mix_pairs(values, count);
  }

  [[gnu::noinline, gnu::flatten]] void score_pairs(const float* keys, int count, float key_scale) {
    const std::int64_t pairs = head_.head_size / 2;
    const float* queries = queries_;
    for (std::int64_t key = 0; key < count; key += kTileRows) {
      Tile<kTileRows, kVectors, Ints> tile;
      for (std::int64_t pair = 0; pair < pairs; ++pair)
        accumulate_pairs(tile, keys + key * pairs + pair, pairs,
                         [&](int vector) { return load(queries, pair, vector); });
      tile.each([&](Ints& sum, int row, int vector) {
        store(weights_, key + row, vector, xsimd::to_float(sum) * (load(query_scales_, 0, vector) * Floats(key_scale)));
      });
    }
  }

  // Weights are rounded against their own span's largest, so that a larger one elsewhere costs them no bits.
  [[gnu::noinline, gnu::flatten]] void weigh_in_pairs(int count, float value_scale) {
    for (int vector = 0; vector < kVectors; ++vector) {
      Floats own_top = load(weights_, 0, vector);
      for (int key = 1; key < count; ++key) own_top = xsimd::max(own_top, load(weights_, key, vector));
      const auto weight = [&](int key) { return weight_steps(load(weights_, key, vector) - own_top); };
      Ints total(0);
      for (int key = 0; key < count; key += 2) {
        const Floats pair = round_pair(weight(key), key + 1 < count ? weight(key + 1) : Floats(0.0F));
        store(weights_, key / 2, vector, pair);
        total = add_word_products(total, as_ints(pair), Ints(0x10001));
      }
      const Floats top = xsimd::max(load(largest_, 0, vector), own_top);
      const Floats shrink = exp(load(largest_, 0, vector) - top);
      const Floats share = exp(own_top - top) * Floats(1 / kLargestWord);
      store(largest_, 0, vector, top);
      store(shrink_, 0, vector, shrink);
      store(span_scales_, 0, vector, share * Floats(value_scale));
      store(total_, 0, vector, fma(load(total_, 0, vector), shrink, xsimd::to_float(total) * share));
    }
  }

  [[gnu::noinline, gnu::flatten]] void mix_pairs(const float* values, int count) {
    const std::int64_t channels = head_.head_size;
    float* const sums = sums_;
    for (std::int64_t channel = 0; channel < channels; channel += kTileRows) {
      Tile<kTileRows, kVectors, Ints> tile;
      for (std::int64_t pair = 0; 2 * pair < count; ++pair)
        accumulate_pairs(tile, values + pair * channels + channel, 1,
                         [&](int vector) { return load(weights_, pair, vector); });
      tile.each([&](Ints& sum, int row, int vector) {
        const Floats added = xsimd::to_float(sum) * load(span_scales_, 0, vector);
        store(sums, channel + row, vector, fma(load(sums, channel + row, vector), load(shrink_, 0, vector), added));
      });
    }
  }

  const SegmentHead head_;
  float* queries_;  // these two are [channel][query]
  float* sums_;
  alignas(kCacheLine) float weights_[kSpan * kWidth];
  float largest_[kWidth];
  float shrink_[kWidth];  // brings the sums so far to the scale of the span's largest score
  float total_[kWidth] = {};
  float query_scales_[kWidth];  // these two are for rounded heads
  float span_scales_[kWidth];
};

inline void attend_segment(const SegmentHead& head, float* rows, int count, float* scratch) {
  if (count <= kLanes) return SegmentAttention<1>(head, scratch).run(rows, count);
  SegmentAttention<2>(head, scratch).run(rows, count);
}

}  // namespace windlass::cpu::WINDLASS_KERNELS
