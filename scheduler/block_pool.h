// The cache's blocks: who holds each, and which can be found again by key.
#pragma once

#include <cstdint>
#include <cstring>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "model_runner/cache_plan.h"
#include "model_runner/media.h"

namespace windlass {

struct DigestHash {
  std::size_t operator()(const Digest& digest) const {
    std::size_t hash = 0;
    std::memcpy(&hash, digest.data(), sizeof hash);
    return hash;
  }
};

// Blocks are taken in entries, each a page of a group's layers or a state, and an entry is named by its first block.
// It is held, idle (held by nobody, but keyed), or free.
class BlockPool {
 public:
  enum class Prospect : bool { unlikely, likely };  // that an idle entry is asked for again

  // While more than `idle_limit` blocks are idle, they are recycled before any is touched for the first time. Host
  // memory is mapped lazily, so what is resident then follows what is in use.
  BlockPool(std::int64_t blocks, std::int64_t idle_limit) : capacity_(blocks), idle_limit_(idle_limit) {}

  std::int64_t held() const { return held_; }
  std::int64_t available() const { return capacity_ - held_; }

  // Appends the blocks of a new entry. Requires that so many are available.
  void allocate(int count, std::vector<BlockId>& to);
  std::optional<BlockId> find(const Digest& key) const;
  bool is_idle(BlockId entry) const { return blocks_[entry].holders == 0; }
  // Holds a keyed entry, and appends its blocks.
  void share(BlockId entry, std::vector<BlockId>& to);
  // Unlikely entries are recycled first, and then the least recently used.
  void release(BlockId entry, Prospect prospect = Prospect::likely);

  // Keys a held entry, which must never change again. It displaces an idle one with the key, but not a held one.
  void publish(BlockId entry, const Digest& key);
  // Makes an entry unfindable. Its holders keep it.
  void evict(BlockId entry);
  void evict_all();

 private:
  // Only `next` means anything past an entry's first block.
  struct Block {
    BlockId next = 0;
    int count = 0;
    int holders = 0;
    std::optional<Digest> key;
    std::list<BlockId>::iterator idle_entry;
  };

  BlockId take_free();
  void append_blocks(BlockId entry, std::vector<BlockId>& to) const;
  void leave_idle(const Block& entry);

  std::int64_t capacity_;
  std::int64_t idle_limit_;
  std::int64_t held_ = 0;
  std::int64_t idle_blocks_ = 0;
  std::vector<Block> blocks_;  // those ever used
  std::vector<BlockId> free_;  // most recently freed last
  std::list<BlockId> idle_;    // the next to be recycled first
  std::unordered_map<Digest, BlockId, DigestHash> by_key_;
};

}  // namespace windlass
