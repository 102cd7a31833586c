#include "gpu/steps/expert_table.h"

#include <algorithm>

namespace windlass::gpu {

// Each expert reached may end in a tile of one row.
std::int64_t most_expert_tiles(std::int64_t choices, int experts, int token_tile) {
  return (choices + std::min<std::int64_t>(choices, experts) * (token_tile - 1)) / token_tile;
}

std::int64_t most_sorted_rows(std::int64_t choices, int experts) {
  return round_up(choices + std::min<std::int64_t>(choices, experts) * (kTileRows - 1), kTileRows);
}

void ExpertTable::reserve(std::int64_t choices, int experts) {
  choices_ = std::max(choices_, choices);
  sorted_rows_ = std::max(sorted_rows_, most_sorted_rows(choices, experts));
}

void ExpertTable::allocate(Device& device, const std::string& program) {
  const std::string purpose = "the experts' tiles of " + program;
  tiles_ = device.allocate(choices_ * sizeof(args::ExpertTile), purpose);
  first_rows_ = device.allocate(args::kMostExperts * sizeof(int), purpose);
  ranks_ = device.allocate(choices_ * sizeof(int), purpose);
  sources_ = device.allocate(sorted_rows_ * sizeof(int), purpose);
}

SortPhase ExpertTable::sort(Region chosen, std::int64_t choices, int experts, int token_tile) const {
  return {{.choices = static_cast<int>(choices),
           .experts = experts,
           .token_tile = token_tile,
           .tiles = static_cast<int>(most_expert_tiles(choices, experts, token_tile))},
          {chosen, tiles_.region(), first_rows_.region(), ranks_.region(), sources_.region()}};
}

}  // namespace windlass::gpu
