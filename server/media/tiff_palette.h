// The image crate reads no TIFF with a palette, but reads its indices if they are labelled as grey.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace windlass {

struct PaletteTiff {
  std::string as_grey;
  std::array<std::array<std::uint8_t, 3>, 256> colours;  // by decoded grey level
};

// Empty for any other file.
std::optional<PaletteTiff> split_palette_tiff(std::string_view file);

}  // namespace windlass
