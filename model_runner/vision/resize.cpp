// Both passes are one kernel, which blends whole lines of bytes and so vectorises. The horizontal pass gets its lines
// by transposing a strip of rows at a time.
#include "model_runner/vision/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

namespace windlass {
namespace {

constexpr int kWeightBits = 22;
constexpr std::size_t kPixel = 3;
constexpr std::size_t kStripRows = 32;
constexpr std::size_t kBlock = kStripRows * kPixel;  // its sums fill twelve AVX2 registers

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double filter_value(Filter filter, double x) {
  if (filter == Filter::lanczos) return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
  x = std::abs(x);
  if (filter == Filter::bilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The input lines that make one output line.
struct Taps {
  std::size_t first = 0;
  std::vector<std::int32_t> weights;
};

std::vector<Taps> plan_taps(int from, int to, Filter filter) {
  const double scale = static_cast<double>(from) / to;
  const double spread = std::max(1.0, scale);
  const double reach = (filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : 1) * spread;
  std::vector<Taps> plan(to);
  std::vector<double> weights;
  for (int line = 0; line < to; ++line) {
    const double centre = (line + 0.5) * scale;
    const int first = std::max(0, static_cast<int>(std::floor(centre - reach + 0.5)));
    const int end = std::min(from, static_cast<int>(std::floor(centre + reach + 0.5)));
    weights.clear();
    for (int i = first; i < end; ++i) weights.push_back(filter_value(filter, (i - centre + 0.5) * (1 / spread)));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    plan[line].first = first;
    for (const double weight : weights) plan[line].weights.push_back(std::lround(weight / total * (1 << kWeightBits)));
  }
  return plan;
}

[[gnu::always_inline]] inline void blend_block(const std::uint8_t* from, std::size_t stride, const Taps& taps,
                                               std::size_t count, std::uint8_t* to) {
  std::array<std::int32_t, kBlock> sums;
  sums.fill(1 << (kWeightBits - 1));
  for (const std::int32_t weight : taps.weights) {
    for (std::size_t i = 0; i < count; ++i) sums[i] += from[i] * weight;
    from += stride;
  }
  for (std::size_t i = 0; i < count; ++i) to[i] = std::clamp(sums[i] >> kWeightBits, 0, 255);
}

// Input and output are dense lines of `length` bytes.
[[gnu::always_inline]] inline void blend_portably(const std::uint8_t* from, std::size_t length,
                                                  std::span<const Taps> plan, std::uint8_t* to) {
  for (const Taps& taps : plan) {
    const std::uint8_t* line = from + taps.first * length;
    std::size_t i = 0;
    for (; i + kBlock <= length; i += kBlock) blend_block(line + i, length, taps, kBlock, to + i);
    if (i < length) blend_block(line + i, length, taps, length - i, to + i);
    to += length;
  }
}

#ifdef __x86_64__
// Baseline x86-64 has no 32-bit vector multiply.
[[gnu::target("avx2")]] void blend_with_avx2(const std::uint8_t* from, std::size_t length, std::span<const Taps> plan,
                                             std::uint8_t* to) {
  blend_portably(from, length, plan, to);
}
#endif

void blend(const std::uint8_t* from, std::size_t length, std::span<const Taps> plan, std::uint8_t* to) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return blend_with_avx2(from, length, plan, to);
#endif
  blend_portably(from, length, plan, to);
}

// Pixels [rows, columns] -> [columns, rows].
void transpose(const std::uint8_t* from, std::size_t rows, std::size_t columns, std::uint8_t* to) {
  for (std::size_t first = 0; first < rows; first += kStripRows) {
    const std::size_t end = std::min(rows, first + kStripRows);
    for (std::size_t column = 0; column < columns; ++column) {
      const std::uint8_t* in = from + (first * columns + column) * kPixel;
      std::uint8_t* out = to + (column * rows + first) * kPixel;
      // One 4-byte move a pixel, the next move covering the spare byte.
      for (std::size_t row = first; row + 1 < end; ++row, in += columns * kPixel, out += kPixel) {
        std::memcpy(out, in, kPixel + 1);
      }
      std::memcpy(out, in, kPixel);
    }
  }
}

Image blank(Size size) {
  return {size.height, size.width, std::vector<std::uint8_t>(kPixel * size.height * size.width)};
}

Image resize_width(const Image& image, int width, Filter filter) {
  const std::vector<Taps> plan = plan_taps(image.width, width, filter);
  Image result = blank({image.height, width});
  const std::size_t strip_rows = std::min<std::size_t>(kStripRows, image.height);
  std::vector<std::uint8_t> columns(kPixel * strip_rows * image.width);
  std::vector<std::uint8_t> blended(kPixel * strip_rows * width);
  for (int top = 0; top < image.height; top += kStripRows) {
    const std::size_t rows = std::min<std::size_t>(kStripRows, image.height - top);
    transpose(&image.rgb[kPixel * top * image.width], rows, image.width, columns.data());
    blend(columns.data(), kPixel * rows, plan, blended.data());
    transpose(blended.data(), width, rows, &result.rgb[kPixel * top * width]);
  }
  return result;
}

Image resize_height(const Image& image, int height, Filter filter) {
  Image result = blank({height, image.width});
  blend(image.rgb.data(), kPixel * image.width, plan_taps(image.height, height, filter), result.rgb.data());
  return result;
}

}  // namespace

Image resize(const Image& image, Size size, Filter filter) {
  if (size.width == image.width) return size.height == image.height ? image : resize_height(image, size.height, filter);
  if (size.height == image.height) return resize_width(image, size.width, filter);
  // Each pass rounds, so their order shows in the result. This is Pillow 13's choice.
  if (image.height - size.height > std::max(0, 2 * (image.width - size.width))) {
    return resize_width(resize_height(image, size.height, filter), size.width, filter);
  }
  return resize_height(resize_width(image, size.width, filter), size.height, filter);
}

Image crop(const Image& image, int top, int left, Size size) {
  Image result = blank(size);
  for (std::size_t row = 0; row < static_cast<std::size_t>(size.height); ++row) {
    std::memcpy(&result.rgb[kPixel * row * size.width], &image.rgb[kPixel * ((top + row) * image.width + left)],
                kPixel * size.width);
  }
  return result;
}

}  // namespace windlass
