#include "gpu/steps/attention_kernels.h"

#include <numbers>

namespace windlass::gpu {
namespace {

constexpr int kPortableGroup = 128;

KernelSpec spec_for(const AttentionForm& form, std::string file, std::string name, int group_size, Tier tier) {
  return {.file = std::move(file),
          .name = std::move(name),
          .defines = {{"PAGED", form.paged},
                      {"TILED", form.tiled},
                      {"HEAD", form.head_size},
                      {"PRECISION", code_of(form.precision)},
                      {"Q_TYPE", code_of(form.q)},
                      {"KEY_TYPE", code_of(form.keys)},
                      {"VALUE_TYPE", code_of(form.values)},
                      {"OUT_TYPE", code_of(form.out)}},
          .group_size = group_size,
          .tier = tier};
}

KernelSpec portable_spec(const Device& device, const AttentionForm& form, int rows) {
  KernelSpec spec = spec_for(form, "attention_portable.cl", "attend", kPortableGroup, Tier::portable);
  spec.defines["ROWS"] = rows;
  // Loads to have in flight. A CPU gains nothing from them, and takes long to compile them.
  spec.defines["IN_FLIGHT"] = !device.traits().is_gpu ? 1 : rows == kNarrowRows ? 8 : 2;
  return spec;
}

// As many as fit the work-group and its local memory, up to what a work-item's registers hold.
int portable_rows(const DeviceTraits& traits, int head_size) {
  const auto width = static_cast<int>(round_up(head_size, 8));
  const auto fits = [&](int rows) {
    const std::size_t floats = std::size_t{1} * rows * (width + 2) + std::size_t{kPortableGroup} * (rows + 8);
    return floats * sizeof(float) <= traits.local_bytes &&
           width * rows / 64 <= std::min(kPortableGroup, traits.max_group_size);
  };
  int rows = traits.is_gpu ? 32 : kNarrowRows;  // on a CPU, one build then serves both kinds of tile
  while (rows > kNarrowRows && !fits(rows)) rows /= 2;
  return rows;
}

}  // namespace

AttentionKernel narrow_attention(Device& device, const AttentionForm& form) {
  KernelSpec spec = portable_spec(device, form, kNarrowRows);
  AttentionKernel chosen{.kernel = &device.kernel(spec), .rows = kNarrowRows, .groups_per_unit = 4};
  spec.name = "merge_splits";
  chosen.merge = &device.kernel(spec);
  return chosen;
}

AttentionKernel wide_attention(Device& device, const AttentionForm& form) {
  const int rows = portable_rows(device.traits(), form.head_size);
  return {.kernel = &device.kernel(portable_spec(device, form, rows)), .rows = rows};
}

std::size_t partial_bytes(int head_size) {
  return kNarrowRows * static_cast<std::size_t>(round_up(head_size, 8) + 4) * sizeof(float);
}

void launch_attention(Recorder& recorder, const AttentionKernel& kernel, const AttentionOperands& operands,
                      std::span<const AttentionTile> tiles, int split_tiles) {
  if (tiles.empty()) return;
  const Region uploaded = recorder.upload(std::as_bytes(tiles));
  const auto launch = [&](Kernel& which, int count) {
    const int items = count * operands.kv_heads;
    recorder.launch(which, {items}, operands.q, operands.keys, operands.values, operands.pages, uploaded, operands.out,
                    recorder.scratch(), recorder.counters(), operands.kv_heads, operands.group, items,
                    operands.scale * std::numbers::log2e_v<float>);
  };
  launch(*kernel.kernel, static_cast<int>(tiles.size()));
  if (kernel.merge != nullptr) launch(*kernel.merge, split_tiles);
}

}  // namespace windlass::gpu
