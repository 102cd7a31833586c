// What a back end may offer beyond Program: runs that pause inside a stage. It suits one that computes as it enqueues,
// where a layer over a large picture would hold up every stream. A device that queues work is better left whole stages.
#pragma once

#include "graph/backend.h"

namespace windlass {

class DivisibleProgram : public Program {
 public:
  // Roughly, in multiply-adds.
  virtual double work(const Run& run) const = 0;
  // As enqueue, but the run's stages are `shares` equal parts of its work. The result is the same in every bit.
  virtual void enqueue_shares(const Run& run, int shares) = 0;
};

}  // namespace windlass
