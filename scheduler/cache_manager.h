// Gives every cache group its memory from one pool, and finds the prefixes that all of them can serve.
//
// A device runs steps in order, so what one step is the last to read may be given to the next while both are in flight.
#pragma once

#include <vector>

#include "scheduler/block_pool.h"
#include "scheduler/sequence.h"

namespace windlass {

struct CacheOptions {
  std::vector<CacheGroup> groups{CacheGroup{}};
  int page_size = 16;
  std::int64_t blocks = 0;       // at least least_blocks() for the context
  std::int64_t idle_blocks = 0;  // see BlockPool

  // With these a sequence that runs alone always advances: its own, and a snapshot to start from.
  std::int64_t least_blocks(int tokens, int step_tokens) const;
};

class CacheManager {
 public:
  struct Match {
    int tokens = 0;           // what every group can serve
    int seen_tokens = 0;      // what another sequence is known to have shared with this one
    std::int64_t blocks = 0;  // what starting there would take from those available, at its peak
  };

  CacheManager(CacheOptions options, int step_tokens);

  std::int64_t held() const { return pool_.held(); }
  std::int64_t available() const { return pool_.available(); }
  // What one more page of tokens takes.
  std::int64_t blocks_per_page() const;

  // Of a sequence that holds nothing. The last token is never matched, since its logits are wanted.
  Match match(Sequence& sequence) const;
  // Holds what was just matched, which is then computed.
  void take(Sequence& sequence, const Match& match);

  // What it lacks to compute its tokens before `end`. Groups that keep the whole context want all its known tokens at
  // once, so that only decoding can run out of those.
  std::int64_t missing(const Sequence& sequence, int end) const;
  void reserve(Sequence& sequence, int end);
  // Where its next chunk ends, at `end` or sooner: within the blocks available, and at a state that is to be kept.
  int reach(const Sequence& sequence, int end) const;

  // For a planned chunk that began at `past`, and is to be `count` longer. A state then moves to new blocks, so that
  // `rewind` can go back to it.
  std::int64_t missing_for_drafts(const Sequence& sequence, int count) const;
  void reserve_for_drafts(Sequence& sequence, int past, int count);
  // After a wrong guess. Pages are just written over, but a state has seen it, so that chunk is to be computed again.
  void rewind(Sequence& sequence) const;

  // Between steps: lets go of what its next token does not read.
  void trim(Sequence& sequence);
  // Between steps: if a later sequence may resume from its state, keeps that as a snapshot, and gives it a new one.
  void snapshot(Sequence& sequence);
  // Offers its full pages to others.
  void publish(Sequence& sequence);
  void release(Sequence& sequence);

  // Makes all that it has offered unfindable.
  void forget(Sequence& sequence);
  void forget_all() { pool_.evict_all(); }

 private:
  int group_count() const { return static_cast<int>(groups_.size()); }
  // Of a page, or of the state after it.
  static Digest key(Sequence& sequence, int group, int page);
  bool has(Sequence& sequence, int group, int page) const { return pool_.find(key(sequence, group, page)).has_value(); }
  // The first of the entries that a sequence needs to resume after `pages` pages.
  int first_needed(const CacheGroup& group, int pages) const;
  int pages_found(Sequence& sequence, int group, int most) const;
  int pages_seen(Sequence& sequence) const;
  int pages_served(Sequence& sequence, int pages) const;
  void take_drafted(Sequence& sequence, int pages);
  void publish_page(Sequence& sequence, int group, int page);
  void choose_resume_points(Sequence& sequence, const Match& match) const;
  std::int64_t missing_entries(const Sequence& sequence, int group, int end) const;

  std::vector<CacheGroup> groups_;
  int page_size_;
  int step_tokens_;
  std::int64_t state_blocks_ = 0;
  BlockPool pool_;
  // If no group keeps the whole context: hashes of recent pages, which outlast them and show where sequences part.
  std::vector<std::size_t> remembered_;
};

}  // namespace windlass
