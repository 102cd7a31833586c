// Chooses and launches the attention kernels for a device, a head size and a set of types.
#pragma once

#include "gpu/steps/attention_tiles.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

// What a kernel is chosen by and built for.
struct AttentionForm {
  bool paged = false;
  bool tiled = false;
  int kv_heads = 1;
  int group = 1;  // query heads for each
  int head_size = 0;
  float scale = 1;
  DType precision = DType::f32;
  DType q = DType::f32;
  DType keys = DType::f32;
  DType values = DType::f32;
  DType out = DType::f32;
  std::optional<DType> gate{};
  bool has_window = false;
  bool has_sinks = false;
  bool has_scales = false;  // that differ from tile to tile
};

struct AttentionKernel {
  Kernel* kernel = nullptr;
  int rows = 0;             // in a tile
  int groups_per_unit = 1;  // that a compute unit runs at once
  int split_keys = 128;     // a split of fewer would be no faster
  Splitting splitting = Splitting::even;
  int form = 0;             // for a kernel that was built without it
  bool resident = false;    // whether its work-groups take one tile after another
  Kernel* pack = nullptr;   // a launch before it, which lays out dense keys and values as pages in scratch
  Kernel* merge = nullptr;  // a second launch for split tiles, if `kernel` does not merge them itself
};

AttentionKernel narrow_attention(Device& device, const AttentionForm& form);
// The fastest that uses no instructions beyond those of `highest`.
AttentionKernel wide_attention(Device& device, const AttentionForm& form, Tier highest = Tier::wgmma);

// The scratch that one split tile needs for each KV head.
std::size_t partial_bytes(int head_size);

// And that `pack` needs for each page.
std::size_t packed_page_bytes(const AttentionForm& form);

struct AttentionOperands {
  Region q;
  Region keys;
  Region values;
  Region pages;
  Region out;
  Region sinks{};
  Region gate{};
  int kv_heads = 1;
  int group = 1;
  int head_size = 0;
  float scale = 1;
};

// The first `split_tiles` of the tiles are splits.
void launch_attention(Recorder& recorder, const AttentionKernel& kernel, const AttentionOperands& operands,
                      std::span<const AttentionTile> tiles, int split_tiles = 0);

}  // namespace windlass::gpu
