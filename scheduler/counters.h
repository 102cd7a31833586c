// A snapshot of what the engine holds and has done.
#pragma once

#include <array>
#include <cstdint>

namespace windlass {

// Of one sequence in one step.
inline constexpr int kMostDrafts = 32;

struct EngineCounters {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  std::int64_t blocks_in_use = 0;  // held by a request, not merely cached
  std::int64_t steps = 0;
  std::int64_t preemptions = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t prefix_queried_tokens = 0;
  std::int64_t prefix_hit_tokens = 0;
  std::int64_t media_encoded = 0;  // images and videos that went through the tower
  std::int64_t drafts = 0;         // chunks that had guesses
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::array<std::int64_t, kMostDrafts> accepted_at{};  // by place in the draft
};

}  // namespace windlass
