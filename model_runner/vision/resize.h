// Antialiased resizing, equal to Pillow 13's in every bit.
#pragma once

#include "model_runner/media.h"

namespace windlass {

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

enum class Filter : std::uint8_t { bilinear, bicubic, lanczos };

Image resize(const Image& image, Size size, Filter filter);
Image crop(const Image& image, int top, int left, Size size);

}  // namespace windlass
