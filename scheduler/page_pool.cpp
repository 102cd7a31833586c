#include "scheduler/page_pool.h"

namespace windlass {

PageId PagePool::allocate() {
  if (free_.empty()) {
    if (std::ssize(pages_) == capacity_ || std::ssize(idle_) > idle_limit_) {
      evict(idle_.front());
    } else {
      free_.push_back(static_cast<PageId>(pages_.size()));
      pages_.emplace_back();
    }
  }
  const PageId page = free_.back();
  free_.pop_back();
  pages_[page].holders = 1;
  ++held_;
  return page;
}

std::optional<PageId> PagePool::share(const Digest& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return std::nullopt;
  Page& page = pages_[found->second];
  if (page.holders++ == 0) {
    idle_.erase(page.idle_entry);
    ++held_;
  }
  return found->second;
}

void PagePool::release(std::span<const PageId> pages) {
  for (auto id = pages.rbegin(); id != pages.rend(); ++id) {
    Page& page = pages_[*id];
    if (--page.holders > 0) continue;
    --held_;
    if (page.key) {
      page.idle_entry = idle_.insert(idle_.end(), *id);
    } else {
      free_.push_back(*id);
    }
  }
}

void PagePool::publish(PageId page, const Digest& key) {
  if (by_key_.try_emplace(key, page).second) pages_[page].key = key;
}

void PagePool::evict(PageId id) {
  Page& page = pages_[id];
  if (!page.key) return;
  by_key_.erase(*page.key);
  page.key.reset();
  if (page.holders > 0) return;
  idle_.erase(page.idle_entry);
  free_.push_back(id);
}

void PagePool::evict_all() {
  for (PageId page = 0; page < std::ssize(pages_); ++page) evict(page);
}

}  // namespace windlass
