// TIFF, through libtiff.
#pragma once

#include "server/media/decode.h"

namespace windlass {

// The first page, upright and over white. Empty for any other format, and for samples that libtiff does not turn into
// colours, such as RGB in floats. Throws ffi::Error, as the other decoders do, if the file is damaged.
std::optional<Image> decode_tiff(std::string_view file, PixelBudget& budget);

}  // namespace windlass
