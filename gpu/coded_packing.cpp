#include "gpu/coded_packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "gpu/weight_packing.h"

namespace windlass::gpu {
namespace {

constexpr std::int64_t kGroupsInTile = kTileColumns / kQuantisedGroup;
constexpr std::size_t kScalesInTile = kTileRows * kGroupsInTile;
constexpr int kSlabRows = 16;

std::size_t code_bytes(int bits) { return kTileRows * kTileColumns / 8 * bits; }

// The 32 columns of a row that share a scale. Padding has a scale of 0.
struct Group {
  std::array<std::uint8_t, kQuantisedGroup> codes{};
  std::uint16_t scale = 0;
  std::uint8_t zero = 0;

  std::uint32_t pair(int run, int lane) const {
    return codes[8 * run + 2 * lane] | std::uint32_t{codes[8 * run + 2 * lane + 1]} << 16;
  }
};

// Reads each run of adjacent rows at once, since checkpoints store codes column by column.
class TileRows {
 public:
  TileRows(const Weight& weight, std::span<const std::int64_t> source_rows) {
    std::vector<std::int64_t> wanted(source_rows.begin(), source_rows.end());
    std::erase(wanted, -1);
    std::ranges::sort(wanted);
    runs_.reserve(wanted.size());
    for (auto first = wanted.begin(), end = first; first != wanted.end(); first = end) {
      while (end != wanted.end() && *end - *first == end - first) ++end;
      const CodedRows& run = runs_.emplace_back(weight.read_codes(*first, end - first));
      for (std::size_t row = 0; row < source_rows.size(); ++row) {
        const std::int64_t within = source_rows[row] - *first;
        if (within >= 0 && within < end - first) places_[row] = {&run, within};
      }
    }
  }

  Group group(int row, std::int64_t column) const {
    const auto [run, within] = places_[row];
    Group found;
    if (run == nullptr || column >= run->columns) return found;
    const std::int64_t index = within * run->groups + static_cast<int>(column) / static_cast<int>(run->group);
    std::memcpy(found.codes.data(), &run->codes[within * run->groups * run->group + column], kQuantisedGroup);
    found.scale = run->scales[index];
    if (!run->zeros.empty()) found.zero = run->zeros[index];
    return found;
  }

 private:
  std::vector<CodedRows> runs_;
  std::array<std::pair<const CodedRows*, std::int64_t>, kTileRows> places_{};
};

template <class T>
void put(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

// One group of `row` and of the row 8 below, which four lanes hold.
void pack_groups(int bits, int row, int group, const Group& upper, const Group& lower, std::byte* block) {
  constexpr std::uint32_t kSigns = 0x80808080;
  const int slab = row / kSlabRows;
  const int first_lane = row % 8 * 4;
  for (int lane = 0; lane < 4; ++lane) {
    const auto both = [&](int run) { return upper.pair(run, lane) | lower.pair(run, lane) << bits; };
    const int own = 4 * (first_lane + lane);
    if (bits == 4) {
      put(block, slab * 128 + own + 2 * group, both(0) | both(1) << 8);
      put(block, slab * 128 + own + 2 * group + 1, both(2) | both(3) << 8);
    } else {
      for (int run = 0; run < 4; ++run) put(block, slab * 256 + group * 128 + own + run, both(run) ^ kSigns);
    }
  }
  const int pair = (slab * 32 + first_lane) / 2 + group;
  std::byte* scales = block + code_bytes(bits);
  put(scales, pair, std::array{upper.scale, lower.scale});
  if (bits == 4) put(scales + 2 * kScalesInTile, pair, std::array{upper.zero, lower.zero});
}

}  // namespace

std::size_t coded_block_bytes(int bits) { return code_bytes(bits) + kScalesInTile * (bits == 4 ? 3 : 2); }

void pack_coded_blocks(const Weight& weight, std::span<const std::int64_t> source_rows, std::byte* to) {
  const int bits = weight.encoding().code_bits();
  const TileRows rows(weight, source_rows);
  const std::int64_t groups = ceil_div(weight.columns(), kTileColumns) * kGroupsInTile;
  for (int row = 0; row < kTileRows; ++row) {
    if (row % kSlabRows >= 8) continue;
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::int64_t column = group * kQuantisedGroup;
      pack_groups(bits, row, static_cast<int>(group % kGroupsInTile), rows.group(row, column),
                  rows.group(row + 8, column), to + group / kGroupsInTile * coded_block_bytes(bits));
    }
  }
}

}  // namespace windlass::gpu
