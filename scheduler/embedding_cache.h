// Which rows of the device's embedding table hold which image, and the queue of images for the tower.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "model_runner/plan.h"
#include "scheduler/block_pool.h"

namespace windlass {

// Steps are numbered from 1, in the order planned.
using StepNumber = std::int64_t;

// What a run of the tower costs, and where it can pause.
struct TowerCosts {
  int stages = 0;
  double work_per_cell = 1;                                 // in multiply-adds, with no attention
  std::function<TowerShares(const VisionBatch&)> shares{};  // if set, it may cut a run finer
};

class EmbeddingCache {
 public:
  struct Entry {
    Digest digest{};
    std::vector<std::int32_t> rows;
    bool ready = false;  // every slice is planned, so later work may read the rows
    int holders = 0;
    StepNumber last_step = 0;  // the last to name the rows
  };

  EmbeddingCache(int rows, TowerCosts tower);

  // Holds the media's entry, and queues it for the tower unless it is ready. Null if held entries, and those named by
  // steps after `recorded`, leave no room.
  Entry* acquire(const std::shared_ptr<const Media>& media, StepNumber recorded);
  // An image that nobody waits for leaves the tower's queue.
  void release(Entry& entry);

  // Adds slices to `plan` while `budget`, counted in cells through the whole tower, is positive, and spends it.
  void encode(Plan& plan, StepNumber step, double& budget);

  // Makes every entry go through the tower again. Nothing may be held.
  void invalidate();

  std::int64_t encoded() const { return encoded_; }

 private:
  struct Encoding {
    Entry* entry = nullptr;
    std::shared_ptr<const Media> media;
    std::size_t batch = 0;
    int stage = 0;
    TowerShares shares{};  // of that batch
  };

  bool make_room(std::size_t rows, StepNumber recorded);

  TowerCosts tower_;
  std::vector<std::int32_t> free_rows_;
  std::list<Entry> entries_;  // least recently acquired first
  std::unordered_map<Digest, std::list<Entry>::iterator, DigestHash> by_digest_;
  std::deque<Encoding> queue_;
  std::int64_t encoded_ = 0;
};

}  // namespace windlass
