#include "gpu/steps/attention_kernels.h"

#include <algorithm>
#include <numbers>

#include "gpu/steps/chain.h"

namespace windlass::gpu {
namespace {

constexpr int kPortableGroup = 128;
constexpr int kUsualLargestHead = 512;

KernelSpec spec_for(const AttentionForm& form, std::string file, std::string name, int group_size, Tier tier) {
  return {.file = std::move(file),
          .name = std::move(name),
          .defines = {{"PAGED", form.paged},
                      {"HEAD", form.head_size},
                      {"LARGEST_HEAD", form.head_size},
                      {"KV_HEADS", form.kv_heads},
                      {"HEAD_GROUP", form.group},
                      {"PRECISION", code_of(form.precision)},
                      {"Q_TYPE", code_of(form.q)},
                      {"KEY_TYPE", cached_code_of(form.keys)},
                      {"VALUE_TYPE", cached_code_of(form.values)},
                      {"OUT_TYPE", code_of(form.out)},
                      {"TILED", form.tiled},
                      {"RAGGED_HEAD", form.head_size % 8 != 0},
                      {"GATE_TYPE", code_of(form.gate.value_or(DType::f32))},
                      {"HAS_GATE", form.gate.has_value()},
                      {"HAS_WINDOW", form.has_window},
                      {"HAS_SINKS", form.has_sinks},
                      {"HAS_SCALES", form.has_scales}},
          .group_size = group_size,
          .tier = tier};
}

AttentionKernel portable(Device& device, const AttentionForm& form, int rows, bool merges) {
  KernelSpec spec = spec_for(form, "attention_portable.cl", "attend", kPortableGroup, Tier::portable);
  const auto of_form = spec.defines;
  spec.defines["IN_FLIGHT"] = rows == kNarrowRows ? 8 : 2;  // loads for each work-item
  // A CPU's compiler takes seconds over each program, so one serves all types, sizes and counts of heads.
  if (!device.traits().is_gpu) {
    spec.defines = {{"PAGED", form.paged},
                    {"RAGGED_HEAD", form.head_size % 8 != 0},
                    {"LARGEST_HEAD", std::max(form.head_size, kUsualLargestHead)},
                    {"IN_FLIGHT", 1}};
  }
  spec.defines["ROWS"] = rows;
  const bool may_persist = device.tier() == Tier::wgmma && form.precision != DType::f32;  // with one team on a unit
  AttentionKernel chosen{
      .kernel = &device.kernel(spec), .rows = rows, .groups_per_unit = may_persist ? 1 : 4, .split_keys = 64};
  for (const char* name :
       {"HAS_SINKS", "HAS_GATE", "GATE_TYPE", "TILED", "OUT_TYPE", "VALUE_TYPE", "KEY_TYPE", "Q_TYPE", "PRECISION"}) {
    chosen.form = chosen.form << 2 | static_cast<int>(of_form.at(name));
  }
  spec.name = "merge_splits";
  if (merges) chosen.merge = &device.kernel(spec);
  return chosen;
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

// Tensor cores multiply 16-bit operands, 16 channels at a time. Dense heads are padded on their way; pages are taken as
// they lie.
bool suits_tensor_cores(const AttentionForm& form) {
  const bool can_slice = form.paged && (form.head_size == 256 || form.head_size == 512);
  const bool suits_cache = form.keys == form.precision || form.keys == DType::fp8;
  const bool readable = form.paged ? suits_cache && form.head_size % 16 == 0 : form.head_size % 8 == 0;
  return readable && size_of(form.precision) == 2 && (form.head_size <= kLargestHeadInAWarp || can_slice) &&
         form.scale > 0;
}

// attention_spans.cl has fewer forms.
bool suits_spans(const Device& device, const AttentionForm& form) {
  return device.tier() >= Tier::mma && suits_tensor_cores(form) && form.head_size <= kLargestHeadInAWarp &&
         form.keys == form.precision;
}

std::int64_t depth_of(const AttentionForm& form) { return round_up(form.head_size, 16); }

// HALVES in attention_fragments.cl.
int halves_of(const AttentionForm& form) { return form.head_size > 256 ? 2 : 1; }

AttentionKernel by_mma(Device& device, const AttentionForm& form) {
  KernelSpec spec = spec_for(form, "attention_mma.cl", "attend_by_mma", 128 * halves_of(form), Tier::mma);
  spec.defines["DEPTH"] = depth_of(form);
  return {.kernel = &device.kernel(spec), .rows = 64};
}

// wgmma has an instruction for each width.
bool suits_wgmma(const AttentionForm& form) { return depth_of(form) >= 64 && depth_of(form) != 112; }

AttentionKernel by_wgmma(Device& device, const AttentionForm& form) {
  KernelSpec spec = spec_for(form, "attention_wgmma.cl", "attend_by_wgmma", 384, Tier::wgmma);
  spec.defines["DEPTH"] = depth_of(form);
  spec.max_registers = 168;  // all that a unit has, which the kernel deals out again
  AttentionKernel chosen{.kernel = &device.kernel(spec), .rows = 128 / halves_of(form), .resident = true};
  spec.name = "pack_pages";
  if (!form.paged) chosen.pack = &device.kernel(spec);
  return chosen;
}

}  // namespace

AttentionKernel narrow_attention(Device& device, const AttentionForm& form) {
  const bool is_even = device.policy().evens_out_keys();
  if (is_even ? device.tier() >= Tier::mma && suits_tensor_cores(form) : suits_spans(device, form)) {
    const KernelSpec spec = spec_for(form, "attention_narrow.cl", "attend_narrow_tiles", 256, Tier::mma);
    return {.kernel = &device.kernel(spec),
            .rows = kNarrowRows,
            .splitting = is_even ? Splitting::even : Splitting::at_spans};
  }
  AttentionKernel chosen = portable(device, form, kNarrowRows, is_even);
  if (!is_even) chosen.splitting = Splitting::none;
  return chosen;
}

AttentionKernel wide_attention(Device& device, const AttentionForm& form, Tier highest) {
  if (form.paged && !device.policy().evens_out_keys()) {
    if (!suits_spans(device, form)) return narrow_attention(device, form);
    KernelSpec spec = spec_for(form, "attention_spans_wide.cl", "attend_to_wide_spans", 128, Tier::mma);
    spec.max_registers = 168;  // for three work-groups on a unit
    return {.kernel = &device.kernel(spec), .rows = 64};
  }
  const Tier tier = suits_tensor_cores(form) ? std::min(device.tier(), highest) : Tier::portable;
  if (tier >= Tier::wgmma && suits_wgmma(form)) return by_wgmma(device, form);
  if (tier >= Tier::mma) return by_mma(device, form);
  return portable(device, form, portable_rows(device.traits(), form.head_size), false);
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
  const float scale = operands.scale * std::numbers::log2e_v<float>;
  const auto count = static_cast<int>(tiles.size());
  if (recorder.chain().takes_attention(*kernel.kernel)) {
    AttendPhase link{{.items = count * operands.kv_heads,
                      .scale = scale,
                      .kv_heads = operands.kv_heads,
                      .group = operands.group,
                      .head_size = operands.head_size},
                     {operands.q, operands.keys, operands.pages, uploaded, operands.out, recorder.scratch(),
                      recorder.counters(), operands.sinks, operands.gate}};
    recorder.chain().add(link);
    if (kernel.merge == nullptr || split_tiles == 0) return;
    link.record.items = split_tiles * operands.kv_heads;
    link.record.merges = 1;
    recorder.chain().add(link);
    return;
  }
  const auto launch = [&](Kernel& which, int first_tiles, bool resident = false) {
    const int items = first_tiles * operands.kv_heads;
    const int groups = resident ? std::min(items, recorder.device().traits().units) : items;
    recorder.launch(which, {groups}, operands.q, operands.keys, operands.values, operands.pages, uploaded, operands.out,
                    recorder.scratch(), recorder.counters(), operands.kv_heads, operands.group, items, scale,
                    kernel.form, operands.head_size, operands.sinks, operands.gate);
  };
  if (kernel.pack != nullptr) launch(*kernel.pack, count);
  launch(*kernel.kernel, count, kernel.resident);
  if (kernel.merge != nullptr) launch(*kernel.merge, split_tiles);
}

}  // namespace windlass::gpu
