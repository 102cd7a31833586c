#include "scheduler/embedding_cache.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace windlass {

EmbeddingCache::EmbeddingCache(int rows, TowerCosts tower) : tower_(std::move(tower)), free_rows_(rows) {
  std::iota(free_rows_.rbegin(), free_rows_.rend(), 0);
}

EmbeddingCache::Entry* EmbeddingCache::acquire(const std::shared_ptr<const Media>& media, StepNumber recorded) {
  if (const auto found = by_digest_.find(media->digest); found != by_digest_.end()) {
    entries_.splice(entries_.end(), entries_, found->second);
  } else {
    const int rows = media->tokens();
    if (!make_room(rows, recorded)) return nullptr;
    entries_.push_back({.digest = media->digest, .rows = {free_rows_.rbegin(), free_rows_.rbegin() + rows}});
    free_rows_.resize(free_rows_.size() - rows);
    by_digest_.emplace(media->digest, std::prev(entries_.end()));
  }
  Entry& entry = entries_.back();
  if (entry.holders++ == 0 && !entry.ready) queue_.push_back({.entry = &entry, .media = media});
  return &entry;
}

void EmbeddingCache::release(Entry& entry) {
  if (--entry.holders > 0) return;
  std::erase_if(queue_, [&](const Encoding& encoding) { return encoding.entry == &entry; });
}

bool EmbeddingCache::make_room(std::size_t rows, StepNumber recorded) {
  std::size_t room = free_rows_.size();
  std::vector<std::list<Entry>::iterator> victims;
  for (auto entry = entries_.begin(); entry != entries_.end() && room < rows; ++entry) {
    if (entry->holders > 0 || entry->last_step > recorded) continue;
    room += entry->rows.size();
    victims.push_back(entry);
  }
  if (room < rows) return false;
  for (const auto& victim : victims) {
    free_rows_.insert(free_rows_.end(), victim->rows.rbegin(), victim->rows.rend());
    by_digest_.erase(victim->digest);
    entries_.erase(victim);
  }
  return true;
}

void EmbeddingCache::encode(Plan& plan, StepNumber step, double& budget) {
  while (budget > 0 && !queue_.empty()) {
    Encoding& next = queue_.front();
    const VisionBatch& batch = next.media->batches[next.batch];
    if (next.stage == 0 && tower_.shares) next.shares = tower_.shares(batch);
    const bool is_shared = next.shares.count > 0;
    const int all_stages = is_shared ? next.shares.count : tower_.stages;
    const double cells = is_shared ? next.shares.work / tower_.work_per_cell : static_cast<double>(batch.rows.size());
    const double stage_cost = cells / all_stages;
    const int stages = static_cast<int>(std::min<double>(all_stages - next.stage, std::ceil(budget / stage_cost)));
    plan.vision.push_back({.media = next.media,
                           .batch = &batch,
                           .rows = next.entry->rows,
                           .first_stage = next.stage,
                           .end_stage = next.stage + stages,
                           .shares = next.shares.count});
    budget -= stages * stage_cost;
    next.entry->last_step = step;

    next.stage += stages;
    if (next.stage < all_stages) continue;
    next.stage = 0;
    if (++next.batch < next.media->batches.size()) continue;
    next.entry->ready = true;
    ++encoded_;
    queue_.pop_front();
  }
}

void EmbeddingCache::invalidate() {
  for (Entry& entry : entries_) entry.ready = false;
}

}  // namespace windlass
