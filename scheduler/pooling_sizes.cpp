#include "scheduler/pooling_sizes.h"

#include <algorithm>

#include "model_runner/pooling/pooling.h"

namespace windlass {
namespace {

// An encoder's sequences hold no cache, so there may be enough of them to fill each step in flight with short queries.
constexpr int kShortInput = 8;

}  // namespace

void size_pooling_steps(SchedulerOptions& sizes, const Pooling& pooling, const DeviceInfo& device,
                        const EngineOptions& options) {
  PlanBounds& bounds = sizes.bounds;
  if (!options.max_model_len) bounds.context = std::min(bounds.context, pooling.max_length);
  if (pooling.needs_whole_inputs()) {
    bounds.tokens = std::max(bounds.tokens, bounds.context);
    sizes.chunks_prompts = sizes.prefix_caching = false;
  }
  if (pooling.is_encoder && !options.max_num_seqs) {
    bounds.sequences = std::clamp(device.depth * bounds.tokens / kShortInput, bounds.sequences, bounds.tokens);
  }
  bounds.logit_rows = pooling.picks_rows() ? bounds.sequences : bounds.tokens;
}

}  // namespace windlass
