#include "server/bench/picture.h"

#include <openssl/evp.h>

#include <algorithm>
#include <functional>
#include <random>
#include <sstream>
#include <stdexcept>

#include "server/ffi/abi.h"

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

Image random_picture(PictureSize size, std::uint64_t seed) {
  constexpr int kPatch = 37;
  std::mt19937_64 random(seed);
  Image image{size.height, size.width, {}};
  image.rgb.reserve(std::size_t{3} * size.height * size.width);
  std::vector<std::uint64_t> colours(size.width / kPatch + 1);
  for (int y = 0; y < size.height; ++y) {
    if (y % kPatch == 0) std::ranges::generate(colours, std::ref(random));
    for (int x = 0; x < size.width; ++x) {
      const std::uint64_t grain = random() % 16;
      for (int shift = 0; shift < 48; shift += 16) image.rgb.push_back((colours[x / kPatch] >> shift) % 240 + grain);
    }
  }
  return image;
}

std::string jpeg_data_url(const Image& image) {
  const ffi::ImageSize size{static_cast<std::uint32_t>(image.width), static_cast<std::uint32_t>(image.height)};
  std::vector<unsigned char> file;
  ffi::call(ffi::wl_jpeg_encode, ffi::in(image.rgb), &size, ffi::out(file));
  std::vector<unsigned char> text(4 * ceil_div(std::ssize(file), 3) + 1);
  const int length = EVP_EncodeBlock(text.data(), file.data(), static_cast<int>(file.size()));
  return "data:image/jpeg;base64," + std::string(text.begin(), text.begin() + length);
}

}  // namespace windlass
