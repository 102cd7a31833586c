#include "server/media/tiff.h"

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "server/ffi/abi.h"

namespace windlass {
namespace {

constexpr std::int64_t kMostBytesPerPixel = 16;
constexpr std::int64_t kBytesForTables = 16 << 20;
constexpr std::size_t kMessageBytes = 1024;  // libtiff's own

// What libtiff reads in place of a file.
struct Source {
  std::string_view file;
  toff_t offset = 0;
  std::string error;  // the first

  static Source& of(void* handle) { return *static_cast<Source*>(handle); }

  static tmsize_t read(void* handle, void* into, tmsize_t size) {
    Source& source = of(handle);
    if (source.offset >= source.file.size()) return 0;
    const std::size_t count = source.file.copy(static_cast<char*>(into), size, source.offset);
    source.offset += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(void* handle, toff_t offset, int from) {
    Source& source = of(handle);
    return source.offset = offset + (from == SEEK_CUR ? source.offset : from == SEEK_END ? source.file.size() : 0);
  }

  static int note_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format, va_list arguments) {
    std::array<char, 200> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    if (of(handle).error.empty()) of(handle).error = text.data();
    return 1;
  }
};

ffi::Owned<TIFF> open(Source& source, std::int64_t most_pixels) {
  const ffi::Owned<TIFFOpenOptions> options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(
      options.get(), std::clamp<std::int64_t>(most_pixels, 0, INT32_MAX) * kMostBytesPerPixel + kBytesForTables);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Source::note_error, &source);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  const auto write = [](void*, void*, tmsize_t) { return tmsize_t{-1}; };
  const auto close = [](void*) { return 0; };
  const auto size = [](void* handle) { return toff_t{Source::of(handle).file.size()}; };
  return {TIFFClientOpenExt("TIFF", "rm", &source, Source::read, write, Source::seek, close, size, nullptr, nullptr,
                            options.get()),
          TIFFClose};
}

template <class Value>
Value field(TIFF* tiff, std::uint32_t tag) {
  Value value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

// In the order in which they are stored, each packed as libtiff packs it.
struct Raster {
  std::uint32_t width;
  std::uint32_t height;
  std::vector<std::uint32_t> pixels;
  bool is_premultiplied = true;
};

bool read_colours(TIFF* tiff, Raster& raster) {
  std::array<char, kMessageBytes> message{};
  TIFFRGBAImage reader{};
  if (TIFFRGBAImageBegin(&reader, tiff, 1, message.data()) == 0) throw ffi::Error(message.data());
  const ffi::Owned<TIFFRGBAImage> ends(&reader, TIFFRGBAImageEnd);
  reader.req_orientation = reader.orientation;  // libtiff would only flip an image that is to be turned
  // It multiplies colours by their alpha, but leaves grey as it is stored.
  raster.is_premultiplied = reader.photometric > PHOTOMETRIC_MINISBLACK || reader.alpha != EXTRASAMPLE_UNASSALPHA;
  return TIFFRGBAImageGet(&reader, raster.pixels.data(), raster.width, raster.height) != 0;
}

// Integers or floats of 32 bits, which Pillow takes for levels from 0 to 255.
bool read_deep_grey(TIFF* tiff, Raster& raster) {
  if (TIFFScanlineSize64(tiff) != raster.width * sizeof(std::uint32_t)) return false;
  for (std::uint32_t row = 0; row < raster.height; ++row) {
    if (TIFFReadScanline(tiff, &raster.pixels[std::size_t{row} * raster.width], row, 0) < 0) return false;
  }
  const bool is_float = field<std::uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_IEEEFP;
  for (std::uint32_t& pixel : raster.pixels) {
    const float level = is_float ? std::bit_cast<float>(pixel) : static_cast<float>(std::bit_cast<std::int32_t>(pixel));
    pixel = 0xFF000000U + 0x010101U * (level > 0 ? static_cast<std::uint32_t>(std::min(level, 255.0F)) : 0);
  }
  return true;
}

// `orientation` is numbered as in EXIF.
Image upright(const Raster& raster, int orientation) {
  const bool transposes = orientation >= 5;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image;
  image.width = static_cast<int>(transposes ? raster.height : raster.width);
  image.height = static_cast<int>(transposes ? raster.width : raster.height);
  image.rgb.reserve(raster.pixels.size() * 3);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      std::size_t row = transposes ? x : y;
      std::size_t column = transposes ? y : x;
      if (mirrors_rows) row = raster.height - 1 - row;
      if (mirrors_columns) column = raster.width - 1 - column;
      const std::uint32_t pixel = raster.pixels[row * raster.width + column];
      const std::uint32_t alpha = TIFFGetA(pixel);
      for (const std::uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
        const std::uint32_t covered = raster.is_premultiplied ? level : (level * alpha + 127) / 255;
        image.rgb.push_back(std::min(255U, covered + 255 - alpha));
      }
    }
  }
  return image;
}

}  // namespace

std::optional<Image> decode_tiff(std::string_view file, PixelBudget& budget) {
  if (!file.starts_with("II") && !file.starts_with("MM")) return std::nullopt;
  Source source{.file = file};
  const ffi::Owned<TIFF> tiff = open(source, budget.left());
  if (!tiff) throw ffi::Error(source.error);
  const bool is_deep_grey = field<std::uint16_t>(tiff.get(), TIFFTAG_BITSPERSAMPLE) == 32 &&
                            field<std::uint16_t>(tiff.get(), TIFFTAG_SAMPLESPERPIXEL) == 1;
  std::array<char, kMessageBytes> unsupported{};
  if (!is_deep_grey && TIFFRGBAImageOK(tiff.get(), unsupported.data()) == 0) return std::nullopt;

  const auto width = field<std::uint32_t>(tiff.get(), TIFFTAG_IMAGEWIDTH);
  const auto height = field<std::uint32_t>(tiff.get(), TIFFTAG_IMAGELENGTH);
  budget.spend(width, height);
  Raster raster{.width = width, .height = height};
  const std::uint64_t block = TIFFIsTiled(tiff.get()) != 0 ? TIFFTileSize64(tiff.get()) : TIFFStripSize64(tiff.get());
  if (block > std::uint64_t{width} * height * kMostBytesPerPixel + kBytesForTables) {
    throw ffi::Error("its tiles or strips are far larger than the picture");
  }
  raster.pixels.resize(std::size_t{width} * height);
  source.error.clear();
  if (!(is_deep_grey ? read_deep_grey : read_colours)(tiff.get(), raster)) throw ffi::Error(source.error);
  return upright(raster, field<std::uint16_t>(tiff.get(), TIFFTAG_ORIENTATION));
}

}  // namespace windlass
