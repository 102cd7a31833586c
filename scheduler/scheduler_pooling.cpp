// How a request that pools ends: with one vector, once its last token is computed.
#include <algorithm>
#include <cmath>

#include "scheduler/scheduler.h"

namespace windlass {

void Scheduler::record_pooled(std::vector<std::vector<float>> vectors) {
  auto next = vectors.begin();
  for (const Planned& chunk : in_flight_.front().chunks) {
    if (!chunk.pools) continue;
    std::vector<float>& pooled = *next++;
    if (std::ranges::all_of(pooled, [](float value) { return std::isfinite(value); })) {
      end(*chunk.sequence, {.pooled = std::move(pooled), .finish = FinishReason::stop});
    } else {
      fail_non_finite(*chunk.sequence->job);
    }
  }
}

}  // namespace windlass
