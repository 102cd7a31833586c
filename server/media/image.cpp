#include <algorithm>

#include "server/ffi/abi.h"
#include "server/media/decode.h"
#include "server/media/tiff.h"

namespace windlass {
namespace {

// The decoder would paint the missing part grey. Segments are skipped up to the scan, as a thumbnail has its own end.
bool is_truncated_jpeg(std::string_view file) {
  if (!file.starts_with("\xFF\xD8")) return false;
  const auto byte = [&](std::size_t at) { return static_cast<std::size_t>(static_cast<unsigned char>(file[at])); };
  std::size_t at = 2;
  while (at + 4 <= file.size() && byte(at) == 0xFF && byte(at + 1) != 0xDA) {
    at += byte(at + 1) == 0xFF ? 1 : 2 + byte(at + 2) * 256 + byte(at + 3);
  }
  return file.find("\xFF\xD9", at) == std::string_view::npos;
}

void composite_over_white(std::vector<std::uint8_t>& pixels) {
  const std::size_t count = pixels.size() / 4;
  for (std::size_t pixel = 0; pixel < count; ++pixel) {
    const unsigned alpha = pixels[pixel * 4 + 3];
    for (std::size_t channel = 0; channel < 3; ++channel) {
      pixels[pixel * 3 + channel] = (pixels[pixel * 4 + channel] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
  pixels.resize(count * 3);
}

Image decode_by_crate(std::string_view file, PixelBudget& budget) {
  Image image;
  ffi::ImageSize size{};
  ffi::call(ffi::wl_image_size, ffi::in(file), &size);
  budget.spend(size.width, size.height);
  if (is_truncated_jpeg(file)) throw ffi::Error("the file is truncated");
  ffi::call(ffi::wl_image_decode, ffi::in(file), &size, ffi::out(image.rgb));
  image.width = static_cast<int>(size.width);
  image.height = static_cast<int>(size.height);
  if (image.rgb.size() == std::size_t{4} * size.width * size.height) composite_over_white(image.rgb);
  return image;
}

}  // namespace

void PixelBudget::check(std::int64_t width, std::int64_t height) const {
  const std::string size = std::to_string(width) + "x" + std::to_string(height);
  if (width < 1 || height < 1) throw InvalidInput("it measures " + size);
  if (width > limits_.max_image_pixels / height) {
    throw InvalidInput("at " + size + " it is over the limit of " + std::to_string(limits_.max_image_pixels) +
                       " pixels (--max-image-pixels)");
  }
}

void PixelBudget::spend(std::int64_t width, std::int64_t height) {
  check(width, height);
  spent_ += width * height;
  if (spent_ > limits_.max_request_pixels) {
    throw InvalidInput("the request's images and frames together are over the limit of " +
                       std::to_string(limits_.max_request_pixels) + " pixels (--max-request-pixels)");
  }
}

Image decode_image(std::string_view file, PixelBudget& budget) {
  try {
    std::optional<Image> tiff = decode_tiff(file, budget);
    return tiff ? std::move(*tiff) : decode_by_crate(file, budget);
  } catch (const ffi::Error& error) {
    throw InvalidInput(std::string("it is not a readable PNG, JPEG, WebP, GIF, BMP or TIFF image: ") + error.what());
  }
}

}  // namespace windlass
