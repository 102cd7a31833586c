#include "server/media/tiff_palette.h"

namespace windlass {
namespace {

constexpr std::size_t kEntryBytes = 12;  // tag, type, count, and then the value or its offset
constexpr std::size_t kPhotometricTag = 262;
constexpr std::size_t kColourMapTag = 320;
constexpr std::size_t kPalette = 3;
constexpr char kBlackIsZero = 1;

}  // namespace

std::optional<PaletteTiff> split_palette_tiff(std::string_view file) {
  const bool little_endian = file.starts_with(std::string_view("II*\0", 4));
  if (!little_endian && !file.starts_with(std::string_view("MM\0*", 4))) return std::nullopt;
  // Zero past the end of the file.
  const auto read = [&](std::size_t at, std::size_t size) {
    std::size_t value = 0;
    for (std::size_t byte = 0; byte < size && at + size <= file.size(); ++byte) {
      value = value * 256 + static_cast<unsigned char>(file[at + (little_endian ? size - 1 - byte : byte)]);
    }
    return value;
  };

  const std::size_t directory = read(4, 4);
  std::size_t label = 0;
  std::size_t map = 0;
  std::size_t colours = 0;
  for (std::size_t index = 0; index < read(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * kEntryBytes;
    if (read(entry, 2) == kPhotometricTag && read(entry + 8, 2) == kPalette) label = entry + (little_endian ? 8 : 9);
    if (read(entry, 2) != kColourMapTag) continue;
    colours = read(entry + 4, 4) / 3;
    map = read(entry + 8, 4);
  }
  if (label == 0 || colours < 2 || colours > 256 || map + colours * 6 > file.size()) return std::nullopt;

  PaletteTiff tiff{std::string(file), {}};
  tiff.as_grey[label] = kBlackIsZero;
  for (std::size_t grey = 0; grey < 256; ++grey) {
    for (std::size_t channel = 0; channel < 3; ++channel) {
      tiff.colours[grey][channel] = read(map + 2 * (channel * colours + grey * (colours - 1) / 255), 2) / 256;
    }
  }
  return tiff;
}

}  // namespace windlass
