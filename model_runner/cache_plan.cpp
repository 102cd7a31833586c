#include "model_runner/cache_plan.h"

#include <algorithm>
#include <numeric>

namespace windlass {
namespace {

// It relates a page of tokens to a page of a state. A back end with other pages refuses a layout that has both.
constexpr int kPageTokens = 16;
// Fewer lanes mean more page tables, so blocks may be this empty.
constexpr double kTolerableWaste = 0.1;

struct Kind {
  LayerMemory memory;
  std::vector<int> layers{};
  int pages_per_block = 1;

  bool is_state() const { return memory.state_pages > 0; }

  int blocks(int lanes) const {
    return static_cast<int>(ceil_div(ceil_div(std::ssize(layers), lanes) * pages_each(), pages_per_block));
  }

  double waste(int lanes) const {
    return 1 - static_cast<double>(layers.size()) * pages_each() / (1.0 * blocks(lanes) * lanes * pages_per_block);
  }

  int pages_each() const { return std::max(1, memory.state_pages); }
};

// A GPU pads heads to 8 channels.
std::size_t padded_bytes(PageShape page) {
  page.head_size = static_cast<int>(round_up(page.head_size, 8));
  return page.bytes(kPageTokens);
}

std::vector<Kind> sort_by_kind(std::span<const LayerMemory> layers) {
  std::vector<Kind> kinds;
  for (int index = 0; index < std::ssize(layers); ++index) {
    if (padded_bytes(layers[index].page) == 0) continue;
    auto kind = std::ranges::find(kinds, layers[index], &Kind::memory);
    if (kind == kinds.end()) kind = kinds.insert(kind, {layers[index]});
    kind->layers.push_back(index);
  }
  return kinds;
}

int choose_lanes(std::span<const Kind> kinds) {
  const auto waste = [&](int lanes) {
    double worst = kTolerableWaste;
    for (const Kind& kind : kinds) worst = std::max(worst, kind.waste(lanes));
    return worst;
  };
  int best = 1;
  for (const Kind& kind : kinds) {
    for (int lanes = best; lanes <= std::ssize(kind.layers); ++lanes) best = waste(lanes) <= waste(best) ? lanes : best;
  }
  return best;
}

void add_group(CachePlan& plan, const Kind& kind) {
  const int lanes = plan.layout.lanes;
  const CacheGroup group{
      .window = kind.memory.window,
      .is_state = kind.is_state(),
      .blocks = kind.blocks(lanes),
      .pages_per_block = kind.pages_per_block,
      .first_table = plan.groups.empty() ? 0 : plan.groups.back().first_table + plan.groups.back().tables(),
      .bytes = kind.layers.size() * kind.pages_each() * kind.memory.page.bytes(1),
      .of_draft_model = kind.memory.of_draft_model};
  plan.groups.push_back(group);
  for (int rank = 0; rank < std::ssize(kind.layers); ++rank) {
    const int depth = rank / lanes;  // how many of the group's layers precede it in its lane
    plan.layout.layers[kind.layers[rank]] = {.page = kind.memory.page,
                                             .lane = rank % lanes,
                                             .pages_per_block = kind.pages_per_block,
                                             .place = group.is_state ? 0 : depth % kind.pages_per_block,
                                             .first_state_page = depth * kind.memory.state_pages};
    plan.tables[kind.layers[rank]] = group.first_table + (group.is_state ? 0 : depth / kind.pages_per_block);
  }
}

}  // namespace

int CacheGroup::first_page_seen(int token, int page_size) const {
  return window > 0 ? std::max(0, token + 1 - window) / page_size : 0;
}

std::int64_t CacheGroup::peak_blocks(int tokens, int step_tokens, int page_size) const {
  if (is_state) return blocks;
  const std::int64_t pages = ceil_div(tokens, page_size);
  // What a step sees may begin anywhere in a page.
  return blocks *
         (window > 0 ? std::min(pages, ceil_div(std::int64_t{window} + step_tokens - 2, page_size) + 1) : pages);
}

std::size_t CachePlan::bytes_per_token() const {
  std::size_t bytes = 0;
  for (const CacheGroup& group : groups) bytes += group.is_state ? 0 : group.bytes;
  return bytes;
}

CachePlan plan_cache(std::span<const LayerMemory> layers) {
  std::vector<Kind> kinds = sort_by_kind(layers);
  if (kinds.empty()) return {};
  std::size_t lane_bytes = 1;
  for (const Kind& kind : kinds) lane_bytes = std::lcm(lane_bytes, padded_bytes(kind.memory.page));
  for (Kind& kind : kinds) kind.pages_per_block = static_cast<int>(lane_bytes / padded_bytes(kind.memory.page));

  CachePlan plan;
  plan.layout.lanes = choose_lanes(kinds);
  plan.layout.layers.resize(layers.size());
  plan.tables.resize(layers.size());
  plan.block_bytes = plan.layout.lanes * lane_bytes;
  for (const Kind& kind : kinds) add_group(plan, kind);
  return plan;
}

std::int64_t peak_blocks(std::span<const CacheGroup> groups, int tokens, int step_tokens, int page_size) {
  std::int64_t blocks = 0;
  for (const CacheGroup& group : groups) blocks += group.peak_blocks(tokens, step_tokens, page_size);
  return blocks;
}

std::vector<HeldBlocks> consecutive_blocks(std::span<const CacheGroup> groups, int tokens, int step_tokens,
                                           int page_size, BlockId first) {
  std::vector<HeldBlocks> held;
  for (const CacheGroup& group : groups) {
    const auto ring = static_cast<int>(group.peak_blocks(tokens, step_tokens, page_size));
    std::vector<BlockId>& blocks = held.emplace_back().blocks;
    blocks.resize(group.blocks * (group.is_state ? 1 : ceil_div(tokens, page_size)));
    for (int index = 0; index < std::ssize(blocks); ++index) blocks[index] = first + index % ring;
    first += ring;
  }
  return held;
}

}  // namespace windlass
