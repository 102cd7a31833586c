// The memory in which a Sort (kernels/arguments.h) lists experts' tiles. A program has one, for each layer in turn.
#pragma once

#include "gpu/steps/phases.h"

namespace windlass::gpu {

// The most tiles that any routing of `choices` needs.
std::int64_t most_expert_tiles(std::int64_t choices, int experts, int token_tile);
// The most sorted rows, for any token tile.
std::int64_t most_sorted_rows(std::int64_t choices, int experts);

class ExpertTable {
 public:
  void reserve(std::int64_t choices, int experts);
  void allocate(Device& device, const std::string& program);

  SortPhase sort(Region chosen, std::int64_t choices, int experts, int token_tile) const;

 private:
  std::int64_t choices_ = 0;
  std::int64_t sorted_rows_ = 0;
  Buffer tiles_;
  Buffer first_rows_;
  Buffer ranks_;
  Buffer sources_;
};

}  // namespace windlass::gpu
