#include "gpu/layout/block_coding.h"

#include <algorithm>

#include "gpu/layout/weight_packing.h"

namespace windlass::gpu {
namespace {

int steps_of(const Coding& coding, std::uint8_t code) {
  return static_cast<int>(level_of(coding, code)) -
         (coding.zeros == Zeros::fractional ? BlockCoding::kFractionalPivot : 0);
}

bool holds(const BlockCoding& wider, const Coding& coding) {
  const int top = (1 << coding.bits) - 1;
  const int largest_zero = coding.zeros == Zeros::whole ? top : 0;
  for (int code = 0; code <= top; ++code) {
    const int widened = widened_code(coding, code, wider);
    if (widened < largest_zero || widened >= 1 << wider.bits) return false;
  }
  return true;
}

}  // namespace

int BlockCoding::code_bytes() const { return args::kTileHeight * args::kTileWidth / 8 * bits; }
int BlockCoding::scale_bytes() const { return args::kTileHeight * 2 * groups; }

int BlockCoding::block_bytes() const {
  const int zero_bytes = zeros == Zeros::fractional ? scale_bytes() : zeros == Zeros::whole ? scale_bytes() / 2 : 0;
  return code_bytes() + scale_bytes() + zero_bytes;
}

BlockCoding block_coding_of(const Coding& coding) {
  const bool has_long_groups = coding.levels == Levels::fp8 && coding.group % (2 * kTileColumns) == 0;
  return {.bits = coding.bits,
          .groups = has_long_groups ? 1 : args::kTileWidth / std::min(coding.group, kQuantisedGroup),
          .levels = coding.levels == Levels::centred ? Levels::integers : coding.levels,
          .zeros = coding.zeros};
}

std::optional<BlockCoding> block_coding_of(const Weight& weight) {
  if (!weight.encoding().is_coded()) return BlockCoding{};
  BlockCoding joint = block_coding_of(weight.encoding().coding.value());
  if (!weight.is_mixed()) return joint;

  std::vector<Coding> codings;
  for (const Weight& piece : weight.pieces()) codings.push_back(piece.encoding().coding.value());
  for (const Coding& coding : codings) joint.groups = std::max(joint.groups, block_coding_of(coding).groups);
  const auto has_same_codes = [&](const Coding& coding) {
    const BlockCoding own = block_coding_of(coding);
    return own.bits == joint.bits && own.levels == joint.levels && own.zeros == joint.zeros;
  };
  if (std::ranges::all_of(codings, has_same_codes)) return joint;
  if (std::ranges::count(codings, Levels::fp8, &Coding::levels) > 0) return {};

  joint.levels = Levels::integers;
  joint.zeros = std::ranges::count(codings, Zeros::fractional, &Coding::zeros) > 0 ? Zeros::fractional : Zeros::none;
  for (const int bits : {4, 5, 6, 8}) {
    joint.bits = bits;
    if (std::ranges::all_of(codings, [&](const Coding& coding) { return holds(joint, coding); })) break;
  }
  return joint;
}

int widened_code(const Coding& coding, std::uint8_t code, const BlockCoding& wider) {
  return steps_of(coding, code) + wider.pivot();
}

}  // namespace windlass::gpu
