// Decides how many guesses a step should check, from their chances and from what a larger step has been costing.
#pragma once

#include "scheduler/drafter.h"

namespace windlass {

// A step of n rows is taken to cost 1 + n * row_cost, where 1 is the reading of the weights.
class DraftPolicy {
 public:
  explicit DraftPolicy(double row_cost) : prior_(row_cost), row_cost_(row_cost) {}

  // `guesses` has a list for each stream in the step, empty or not. Cuts them to those, `most` in all, that give the
  // most tokens a second, and returns that rate over a plain step's.
  double choose(std::span<std::vector<Guess>> guesses, int most) const;
  // Of a step that had nothing but streams.
  void observe(int streams, int drafts, double seconds);

 private:
  double prior_;
  double row_cost_;
  int plain_streams_ = 0;
  double plain_seconds_ = 0;  // lately, for so many streams and no drafts
};

}  // namespace windlass
