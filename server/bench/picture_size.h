#pragma once

#include <string>

namespace windlass {

struct PictureSize {
  int width = 0;
  int height = 0;
};

// Reads WIDTHxHEIGHT. Throws std::invalid_argument.
PictureSize parse_picture_size(const std::string& text);

}  // namespace windlass
