// Sorts a model's layers into groups, each of one shape and one lifetime, and places them in the cache's blocks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/cache.h"

namespace windlass {

using BlockId = std::int32_t;

// What one layer keeps of a sequence. One with an empty page keeps nothing.
struct LayerMemory {
  PageShape page{};
  int window = 0;       // 0 keeps every token
  int state_pages = 0;  // of a recurrent layer
  bool of_draft_model = false;

  bool operator==(const LayerMemory&) const = default;
};

// Keeps the whole context, a window of it, or one recurrent state.
struct CacheGroup {
  int window = 0;
  bool is_state = false;
  // For each page of tokens, where each block is an entry of a page table of its own; or for the state.
  int blocks = 1;
  int pages_per_block = 1;
  int first_table = 0;
  std::size_t bytes = 0;  // that its layers use, for each token or for the state
  // It keeps the whole context, but is filled only when guesses are wanted, so it may lag. Such groups come last.
  bool of_draft_model = false;

  int tables() const { return is_state ? 1 : blocks; }
  // The first page that the token of this index reads.
  int first_page_seen(int token, int page_size) const;
  // The most that a sequence of `tokens` holds, if no step computes more than `step_tokens` of it.
  std::int64_t peak_blocks(int tokens, int step_tokens, int page_size) const;
};

// A sequence's blocks in one group.
struct HeldBlocks {
  int first_page = 0;               // those before it have fallen behind the window
  std::vector<BlockId> blocks;      // page after page; or the state
  std::vector<BlockId> snapshot{};  // if there is one, the next tokens read it in place of the state
};

struct CachePlan {
  CacheLayout layout;
  std::vector<CacheGroup> groups;
  std::vector<int> tables;      // of each layer
  std::size_t block_bytes = 0;  // over all lanes

  // Of a token within every window.
  std::size_t bytes_per_token() const;
};

CachePlan plan_cache(std::span<const LayerMemory> layers);

std::int64_t peak_blocks(std::span<const CacheGroup> groups, int tokens, int step_tokens, int page_size);

// For work that no scheduler plans: all of one sequence, in peak_blocks() blocks from `first` on.
std::vector<HeldBlocks> consecutive_blocks(std::span<const CacheGroup> groups, int tokens, int step_tokens,
                                           int page_size, BlockId first = 0);

}  // namespace windlass
