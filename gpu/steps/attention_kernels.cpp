#include "gpu/steps/attention_kernels.h"

#include <algorithm>
#include <numbers>

namespace windlass::gpu {
namespace {

constexpr int kPortableGroup = 128;

KernelSpec spec_for(const AttentionForm& form, std::string file, std::string name, int group_size, Tier tier) {
  KernelSpec spec{.file = std::move(file),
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
  // The portable tier does without, so that a CPU's slow compiler has fewer programs to build.
  if (tier != Tier::portable) spec.defines.insert({{"KV_HEADS", form.kv_heads}, {"HEAD_GROUP", form.group}});
  return spec;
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

// Tensor cores multiply 16-bit operands, 16 channels at a time, and registers hold the sums of heads up to 128. Dense
// heads are padded on their way; pages are taken as they lie.
bool suits_tensor_cores(const AttentionForm& form) {
  const bool readable = form.paged ? form.keys == form.precision && form.head_size % 16 == 0 : form.head_size % 8 == 0;
  return readable && size_of(form.precision) == 2 && form.head_size <= 128 && form.scale > 0;
}

std::int64_t depth_of(const AttentionForm& form) { return round_up(form.head_size, 16); }

AttentionKernel by_mma(Device& device, const AttentionForm& form) {
  KernelSpec spec = spec_for(form, "attention_mma.cl", "attend_by_mma", 128, Tier::mma);
  spec.defines["DEPTH"] = depth_of(form);
  return {.kernel = &device.kernel(spec), .rows = 64};
}

}  // namespace

AttentionKernel narrow_attention(Device& device, const AttentionForm& form) {
  if (device.tier() >= Tier::mma && suits_tensor_cores(form)) {
    const KernelSpec spec = spec_for(form, "attention_narrow.cl", "attend_narrow_tiles", 256, Tier::mma);
    return {.kernel = &device.kernel(spec), .rows = kNarrowRows};
  }
  KernelSpec spec = portable_spec(device, form, kNarrowRows);
  AttentionKernel chosen{.kernel = &device.kernel(spec), .rows = kNarrowRows, .groups_per_unit = 4};
  spec.name = "merge_splits";
  chosen.merge = &device.kernel(spec);
  return chosen;
}

AttentionKernel wide_attention(Device& device, const AttentionForm& form, Tier highest) {
  const Tier tier = suits_tensor_cores(form) ? std::min(device.tier(), highest) : Tier::portable;
  if (tier >= Tier::mma) return by_mma(device, form);
  const int rows = portable_rows(device.traits(), form.head_size);
  return {.kernel = &device.kernel(portable_spec(device, form, rows)), .rows = rows};
}

std::size_t partial_bytes(int head_size) {
  return kNarrowRows * static_cast<std::size_t>(round_up(head_size, 8) + 4) * sizeof(float);
}

std::size_t packed_page_bytes(const AttentionForm& form) {
  return page_bytes({.kv_heads = form.kv_heads, .head_size = static_cast<int>(depth_of(form)), .type = form.precision});
}

void launch_attention(Recorder& recorder, const AttentionKernel& kernel, const AttentionOperands& operands,
                      std::span<const AttentionTile> tiles, int split_tiles) {
  if (tiles.empty()) return;
  const Region uploaded = recorder.upload(std::as_bytes(tiles));
  const auto launch = [&](Kernel& which, int first_tiles, bool resident = false) {
    const int items = first_tiles * operands.kv_heads;
    const int groups = resident ? std::min(items, recorder.device().traits().units) : items;
    recorder.launch(which, {groups}, operands.q, operands.keys, operands.values, operands.pages, uploaded, operands.out,
                    recorder.scratch(), recorder.counters(), operands.kv_heads, operands.group, items,
                    operands.scale * std::numbers::log2e_v<float>);
  };
  const auto count = static_cast<int>(tiles.size());
  if (kernel.pack != nullptr) launch(*kernel.pack, count);
  launch(*kernel.kernel, count, kernel.resident);
  if (kernel.merge != nullptr) launch(*kernel.merge, split_tiles);
}

}  // namespace windlass::gpu
