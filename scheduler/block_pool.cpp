#include "scheduler/block_pool.h"

namespace windlass {

BlockId BlockPool::take_free() {
  if (free_.empty()) {
    if (std::ssize(blocks_) == capacity_ || idle_blocks_ > idle_limit_) {
      evict(idle_.front());
    } else {
      free_.push_back(static_cast<BlockId>(blocks_.size()));
      blocks_.emplace_back();
    }
  }
  const BlockId block = free_.back();
  free_.pop_back();
  return block;
}

void BlockPool::allocate(int count, std::vector<BlockId>& to) {
  const BlockId entry = to.emplace_back(take_free());
  for (int index = 1; index < count; ++index) {
    const BlockId block = take_free();
    blocks_[to.back()].next = block;
    to.push_back(block);
  }
  blocks_[entry].count = count;
  blocks_[entry].holders = 1;
  held_ += count;
}

void BlockPool::append_blocks(BlockId entry, std::vector<BlockId>& to) const {
  for (int left = blocks_[entry].count; left > 0; --left, entry = blocks_[entry].next) to.push_back(entry);
}

void BlockPool::leave_idle(const Block& entry) {
  idle_.erase(entry.idle_entry);
  idle_blocks_ -= entry.count;
}

std::optional<BlockId> BlockPool::find(const Digest& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? std::nullopt : std::optional(found->second);
}

void BlockPool::share(BlockId entry, std::vector<BlockId>& to) {
  Block& first = blocks_[entry];
  if (first.holders++ == 0) {
    leave_idle(first);
    held_ += first.count;
  }
  append_blocks(entry, to);
}

void BlockPool::release(BlockId entry, Prospect prospect) {
  Block& first = blocks_[entry];
  if (--first.holders > 0) return;
  held_ -= first.count;
  if (first.key) {
    first.idle_entry = idle_.insert(prospect == Prospect::likely ? idle_.end() : idle_.begin(), entry);
    idle_blocks_ += first.count;
  } else {
    append_blocks(entry, free_);
  }
}

void BlockPool::publish(BlockId entry, const Digest& key) {
  if (const auto other = find(key); other && is_idle(*other)) evict(*other);
  if (by_key_.try_emplace(key, entry).second) blocks_[entry].key = key;
}

void BlockPool::evict(BlockId entry) {
  Block& first = blocks_[entry];
  if (!first.key) return;
  by_key_.erase(*first.key);
  first.key.reset();
  if (first.holders > 0) return;
  leave_idle(first);
  append_blocks(entry, free_);
}

void BlockPool::evict_all() {
  for (BlockId block = 0; block < std::ssize(blocks_); ++block) evict(block);
}

}  // namespace windlass
