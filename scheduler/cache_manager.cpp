#include "scheduler/cache_manager.h"

#include <algorithm>
#include <utility>

namespace windlass {
namespace {

// A chat's next turn may drop this many of the prompt's last tokens, such as the opening of a thought. It is also what
// a shared prefix may recompute, to spare a snapshot beside another.
constexpr int kResumeSlack = 16;

constexpr std::size_t kRememberedKeys = 1 << 16;

bool keeps_context(const CacheGroup& group) { return !group.is_state && group.window == 0; }

// A draft model's pages are shared where they are found, and no hit depends on them.
bool bounds_hits(const CacheGroup& group) { return keeps_context(group) && !group.of_draft_model; }

std::int64_t state_blocks(std::span<const CacheGroup> groups) {
  std::int64_t blocks = 0;
  for (const CacheGroup& group : groups) blocks += group.is_state ? group.blocks : 0;
  return blocks;
}

}  // namespace

std::int64_t CacheOptions::least_blocks(int tokens, int step_tokens) const {
  return peak_blocks(groups, tokens, step_tokens, page_size) + state_blocks(groups);
}

CacheManager::CacheManager(CacheOptions options, int step_tokens)
    : groups_(std::move(options.groups)),
      page_size_(options.page_size),
      step_tokens_(step_tokens),
      state_blocks_(state_blocks(groups_)),
      pool_(options.blocks, options.idle_blocks),
      remembered_(groups_.empty() || std::ranges::any_of(groups_, bounds_hits) ? 0 : kRememberedKeys) {}

std::int64_t CacheManager::blocks_per_page() const { return peak_blocks(groups_, 1, 1, page_size_) - state_blocks_; }

Digest CacheManager::key(Sequence& sequence, int group, int page) {
  Digest digest = sequence.keys.key(page, sequence.tokens, sequence.job->request.media);
  digest.front() ^= static_cast<std::uint8_t>(group);
  return digest;
}

int CacheManager::first_needed(const CacheGroup& group, int pages) const {
  return group.is_state ? std::max(0, pages - 1) : group.first_page_seen(pages * page_size_, page_size_);
}

int CacheManager::pages_found(Sequence& sequence, int group, int most) const {
  int found = 0;
  while (found < most && has(sequence, group, found)) ++found;
  return found;
}

// Groups that keep the whole context have a prefix or nothing, and no hit can be longer.
int CacheManager::pages_seen(Sequence& sequence) const {
  int pages = (sequence.known - 1) / page_size_;
  for (int group = 0; group < group_count(); ++group) {
    if (bounds_hits(groups_[group])) pages = pages_found(sequence, group, pages);
  }
  const auto was_seen = [&](int page) {
    const std::size_t hash = DigestHash{}(key(sequence, 0, page));
    return remembered_[hash % kRememberedKeys] == hash || has(sequence, 0, page);
  };
  while (!remembered_.empty() && pages > 0 && !was_seen(pages - 1)) --pages;
  return pages;
}

// The most pages, up to so many, after which every window and state is there.
int CacheManager::pages_served(Sequence& sequence, int pages) const {
  for (int group = 0; group < group_count();) {
    const int first = keeps_context(groups_[group]) ? pages : first_needed(groups_[group], pages);
    int page = pages - 1;
    while (page >= first && has(sequence, group, page)) --page;
    group = page < first ? group + 1 : 0;
    if (page >= first) pages = page;
  }
  return pages;
}

CacheManager::Match CacheManager::match(Sequence& sequence) const {
  const int seen = sequence.job->shares_pages && !sequence.scoring ? pages_seen(sequence) : 0;
  const int pages = pages_served(sequence, seen);
  Match match{pages * page_size_, seen * page_size_, peak_blocks(groups_, sequence.known, step_tokens_, page_size_)};
  for (int index = 0; index < group_count(); ++index) {
    const CacheGroup& group = groups_[index];
    if (group.of_draft_model) continue;
    for (int page = first_needed(group, pages); page < pages; ++page) {
      if (pool_.is_idle(pool_.find(key(sequence, index, page)).value())) match.blocks += group.blocks;
      if (!group.is_state) match.blocks -= group.blocks;
    }
  }
  return match;
}

void CacheManager::take(Sequence& sequence, const Match& match) {
  const int pages = match.tokens / page_size_;
  sequence.cache.resize(groups_.size());
  for (int index = 0; index < group_count(); ++index) {
    const CacheGroup& group = groups_[index];
    HeldBlocks& held = sequence.cache[index];
    if (group.of_draft_model) continue;
    held.first_page = first_needed(group, pages);
    for (int page = held.first_page; page < pages; ++page) {
      pool_.share(pool_.find(key(sequence, index, page)).value(), group.is_state ? held.snapshot : held.blocks);
    }
  }
  sequence.published = pages;
  sequence.computed = sequence.snapshot_tokens = match.tokens;
  take_drafted(sequence, pages);
  choose_resume_points(sequence, match);
}

void CacheManager::take_drafted(Sequence& sequence, int pages) {
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].of_draft_model) pages = pages_found(sequence, group, pages);
  }
  for (int group = 0; group < group_count(); ++group) {
    for (int page = 0; page < pages && groups_[group].of_draft_model; ++page)
      pool_.share(pool_.find(key(sequence, group, page)).value(), sequence.cache[group].blocks);
  }
  sequence.drafts_published = pages;
  sequence.drafted = pages * page_size_;
}

// Where this one resumed, where its next turn would, and where it parts from another.
void CacheManager::choose_resume_points(Sequence& sequence, const Match& match) const {
  std::vector<int>& points = sequence.resume_points;
  points.clear();
  if (!sequence.job->shares_pages || std::ranges::all_of(groups_, keeps_context)) return;
  points = {match.tokens,
            std::max(match.tokens, (sequence.job->prompt_length() - kResumeSlack) / page_size_ * page_size_)};
  const auto serves = [&](int point) {
    return point <= match.seen_tokens && match.seen_tokens - point <= kResumeSlack;
  };
  if (std::ranges::none_of(points, serves)) points.push_back(match.seen_tokens);
  std::ranges::sort(points);
}

std::int64_t CacheManager::missing_entries(const Sequence& sequence, int group, int end) const {
  const CacheGroup& kind = groups_[group];
  const HeldBlocks& held = sequence.cache[group];
  const std::int64_t wanted =
      kind.is_state ? 1
                    : ceil_div(keeps_context(kind) ? std::max(sequence.known, end) : end, page_size_) - held.first_page;
  return std::max<std::int64_t>(0, wanted - std::ssize(held.blocks) / kind.blocks);
}

std::int64_t CacheManager::missing(const Sequence& sequence, int end) const {
  std::int64_t blocks = 0;
  for (int group = 0; group < group_count(); ++group)
    blocks += groups_[group].blocks * missing_entries(sequence, group, end);
  return blocks;
}

void CacheManager::reserve(Sequence& sequence, int end) {
  for (int group = 0; group < group_count(); ++group) {
    for (auto left = missing_entries(sequence, group, end); left > 0; --left) {
      pool_.allocate(groups_[group].blocks, sequence.cache[group].blocks);
    }
  }
}

int CacheManager::reach(const Sequence& sequence, int end) const {
  for (const int point : sequence.resume_points) {
    const bool can_stop = point > sequence.computed && split_by(sequence.job->two_way_images, point) == nullptr;
    if (state_blocks_ > 0 && can_stop) end = std::min(end, point);
  }
  while (missing(sequence, end) > available()) end = (end - 1) / page_size_ * page_size_;
  return end;
}

std::int64_t CacheManager::missing_for_drafts(const Sequence& sequence, int count) const {
  const bool has_snapshot =
      std::ranges::any_of(sequence.cache, [](const HeldBlocks& held) { return !held.snapshot.empty(); });
  return missing(sequence, sequence.computed + count) + (has_snapshot ? 0 : state_blocks_);
}

void CacheManager::reserve_for_drafts(Sequence& sequence, int past, int count) {
  for (int index = 0; index < group_count(); ++index) {
    HeldBlocks& held = sequence.cache[index];
    if (!groups_[index].is_state) continue;
    if (held.snapshot.empty()) held.snapshot = std::exchange(held.blocks, {});
    sequence.snapshot_tokens = past;
  }
  reserve(sequence, sequence.computed + count);
}

void CacheManager::rewind(Sequence& sequence) const {
  if (state_blocks_ == 0) return;
  sequence.computed = sequence.snapshot_tokens;
  sequence.is_rewound = true;
}

void CacheManager::trim(Sequence& sequence) {
  for (int index = 0; index < group_count(); ++index) {
    const CacheGroup& group = groups_[index];
    HeldBlocks& held = sequence.cache[index];
    if (!held.snapshot.empty() && sequence.computed > sequence.snapshot_tokens) {
      pool_.release(held.snapshot.front());
      held.snapshot.clear();
    }
    auto kept = held.blocks.begin();
    for (int& page = held.first_page; page < group.first_page_seen(sequence.computed, page_size_); ++page) {
      const bool is_wanted = std::ranges::any_of(sequence.resume_points, [&](int point) {
        return page >= group.first_page_seen(point, page_size_) && page < point / page_size_;
      });
      pool_.release(*kept, is_wanted ? BlockPool::Prospect::likely : BlockPool::Prospect::unlikely);
      kept += group.blocks;
    }
    held.blocks.erase(held.blocks.begin(), kept);
  }
}

// Nothing is copied: the next chunk reads the snapshot and writes the new state.
void CacheManager::snapshot(Sequence& sequence) {
  if (sequence.computed == sequence.snapshot_tokens || available() < state_blocks_ ||
      !std::ranges::binary_search(sequence.resume_points, sequence.computed)) {
    return;
  }
  sequence.snapshot_tokens = sequence.computed;
  for (int index = 0; index < group_count(); ++index) {
    if (!groups_[index].is_state) continue;
    HeldBlocks& held = sequence.cache[index];
    held.snapshot = std::exchange(held.blocks, {});
    pool_.publish(held.snapshot.front(), key(sequence, index, sequence.computed / page_size_ - 1));
    pool_.allocate(groups_[index].blocks, held.blocks);
  }
}

void CacheManager::publish(Sequence& sequence) {
  if (!sequence.job->shares_pages) return;
  const int full = std::min(sequence.computed, static_cast<int>(sequence.tokens.size())) / page_size_;
  for (int& page = sequence.published; page < full; ++page) {
    if (!remembered_.empty()) {
      const std::size_t hash = DigestHash{}(key(sequence, 0, page));
      remembered_[hash % kRememberedKeys] = hash;
    }
    for (int group = 0; group < group_count(); ++group) {
      if (!groups_[group].of_draft_model) publish_page(sequence, group, page);
    }
  }
  for (int& page = sequence.drafts_published; page < sequence.drafted / page_size_; ++page) {
    for (int group = 0; group < group_count(); ++group) {
      if (groups_[group].of_draft_model) publish_page(sequence, group, page);
    }
  }
}

void CacheManager::publish_page(Sequence& sequence, int group, int page) {
  const HeldBlocks& held = sequence.cache[group];
  if (groups_[group].is_state || page < held.first_page) return;
  pool_.publish(held.blocks[std::int64_t{page - held.first_page} * groups_[group].blocks], key(sequence, group, page));
}

// Its last pages will be recycled first, since a page is useless without those before.
void CacheManager::release(Sequence& sequence) {
  for (int index = 0; index < std::ssize(sequence.cache); ++index) {
    const HeldBlocks& held = sequence.cache[index];
    if (!held.snapshot.empty()) pool_.release(held.snapshot.front());
    const int step = groups_[index].blocks;
    for (auto at = std::ssize(held.blocks) - step; at >= 0; at -= step) pool_.release(held.blocks[at]);
  }
  sequence.cache.clear();
  sequence.computed = 0;
}

void CacheManager::forget(Sequence& sequence) {
  for (int page = 0; page < sequence.published; ++page) {
    for (int group = 0; group < group_count(); ++group) {
      if (const auto entry = pool_.find(key(sequence, group, page))) pool_.evict(*entry);
    }
  }
}

}  // namespace windlass
