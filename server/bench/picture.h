// Made-up pictures for the benchmarks.
#pragma once

#include <cstdint>
#include <string>

#include "model_runner/media.h"

namespace windlass {

struct PictureSize {
  int width = 0;
  int height = 0;
};

// Reads WIDTHxHEIGHT. Throws std::invalid_argument.
PictureSize parse_picture_size(const std::string& text);

// Patches of colour with some grain, which compress about as a photograph does.
Image random_picture(PictureSize size, std::uint64_t seed);

std::string jpeg_data_url(const Image& image);

}  // namespace windlass
