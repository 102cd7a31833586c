// Packs weights that are held as codes. kernels/coded.cl has the layout.
#pragma once

#include <span>

#include "gpu/layout/block_coding.h"

namespace windlass::gpu {

// Writes one row of blocks. `source_rows` has the weight's row for each of a tile's 128, or -1 for padding.
void pack_coded_blocks(const Weight& weight, std::span<const std::int64_t> source_rows, std::byte* to);

}  // namespace windlass::gpu
