#include "server/bench/picture_size.h"

#include <sstream>
#include <stdexcept>

namespace windlass {

PictureSize parse_picture_size(const std::string& text) {
  constexpr int kLongestSide = 8192;
  const auto fits = [](int side) { return side >= 1 && side <= kLongestSide; };
  std::istringstream stream(text);
  PictureSize size;
  char separator = 0;
  stream >> size.width >> separator >> size.height;
  if (!stream || !stream.eof() || (separator != 'x' && separator != 'X') || !fits(size.width) || !fits(size.height)) {
    throw std::invalid_argument("an image size is WIDTHxHEIGHT, such as 896x896, with sides up to " +
                                std::to_string(kLongestSide) + ", not '" + text + "'");
  }
  return size;
}

}  // namespace windlass
