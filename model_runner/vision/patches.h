// Cuts frames into the inputs of a tower, in the order that the tower wants, so that its graph only reshapes.
#pragma once

#include "model_runner/media.h"

namespace windlass {

// Inputs of a vision graph. `patches` is a multiple of Symbol::cells.
namespace port {
inline constexpr const char* kPixels = "pixels";                   // u8 [patches, channel x frame x y x x]
inline constexpr const char* kPatchPositions = "patch_positions";  // i32 [2, patches]: rows, then columns
inline constexpr const char* kWindows = "windows";                 // i32 [windows, 2]: SegmentRow
inline constexpr const char* kFrames = "frames";                   // i32 [frames, 2]: SegmentRow
// The same two, as lists to look tables up with.
inline constexpr const char* kPatchRows = "patch_rows";        // i32 [patches]
inline constexpr const char* kPatchColumns = "patch_columns";  // i32 [patches]
// The four rows of a learned position table that lie around each patch, and their bilinear weights.
inline constexpr std::array kTableRows{"table_rows_0", "table_rows_1", "table_rows_2", "table_rows_3"};  // i32
inline constexpr std::array kTableWeights{"table_weights_0", "table_weights_1", "table_weights_2", "table_weights_3"};
}  // namespace port

// A cell is a square of patches that becomes one embedding. Patches are ordered by slice of frames, window, cell and
// place in the cell, each row-major.
struct PatchLayout {
  int patch = 0;               // pixels a side
  int merge = 1;               // patches a side of a cell
  int frames = 1;              // frames in a patch
  int window = 0;              // cells a side of an attention window; 0 means the whole frame
  int table_side = 0;          // of the learned position table, if there is one
  bool channels_last = false;  // a patch of one frame is then y x x x channel

  int cell_side() const { return patch * merge; }
  int patches_per_cell() const { return merge * merge; }
  int values_per_patch() const { return 3 * frames * patch * patch; }
};

// The grid's cells, numbered row-major, window by window.
std::vector<std::vector<int>> cells_by_window(int height, int width, int window);

// `frames` are of one size, and the last is repeated to fill a slice. Their embeddings are numbered from `first_row`.
VisionBatch cut_patches(std::span<const Image> frames, const PatchLayout& layout, int first_row);

}  // namespace windlass
