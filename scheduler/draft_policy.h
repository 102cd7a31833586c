// Decides how many guesses to make and check, from their chances and from what larger steps have been costing.
#pragma once

#include "scheduler/drafter.h"

namespace windlass {

// A step of n rows is taken to cost 1 + n * row, where 1 is the reading of the weights.
struct DraftCosts {
  double row = 0;            // 0 makes all guesses free, and nothing is learnt
  double pass = 0;           // of the model's drafter, as a share of a step of as many rows
  double stall_seconds = 0;  // that a device idles before a step, if it could not be queued behind another
};

struct StepTime {
  int streams = 0;
  int extra_rows = 0;  // beyond one a stream
  double seconds = 0;
  bool ran_alone = false;
};

class DraftPolicy {
 public:
  // A stream that the model's drafter could guess one more token for.
  struct Prospect {
    std::size_t stream = 0;
    double chance = 0;  // that the guess is kept
    double rows = 1;    // of the drafter, that it would take
  };

  // These hold until steps have been timed.
  explicit DraftPolicy(const DraftCosts& costs) : prior_(costs), costs_(costs) {}

  // `guesses` has a list for each stream in the step, empty or not. Cuts them to those, `most` in all, that give the
  // most tokens a second, and returns that rate over a plain step's.
  double choose(std::span<std::vector<Guess>> guesses, int most) const;
  // Keeps those, `most` at most, that a draft pass should guess for, the best first: none if it would not raise `gain`,
  // which is what `choose` gave after `passes` passes.
  void choose_pass(std::vector<Prospect>& prospects, int streams, int most, double gain, int passes) const;
  // Whether to let the steps in flight finish, for the sake of guesses that are a token out of date.
  bool is_worth_a_wait(double gain) const { return gain > 1 + 3 * stall(); }
  // A lookup takes no pass, so it may be somewhat less likely.
  bool prefers_lookup(double chance, double pass_chance) const { return chance * (1 + costs_.pass) >= pass_chance; }
  // Whether a recurrent state that is so many tokens behind should risk staying there.
  bool is_worth_a_replay(int tokens, int streams) const;
  // Costs are measured against a plain step, so there must be one now and then.
  bool wants_plain_step(int streams) const;

  // Of a step that had nothing but streams.
  void observe(const StepTime& step);
  void observe_pass(const StepTime& pass);

 private:
  double step_cost(double rows) const { return 1 + rows * costs_.row; }
  // What a cost of 1 takes; 0 until a plain step has been timed.
  double unit_seconds() const { return plain_seconds_ / step_cost(plain_streams_); }
  double stall() const;

  DraftCosts prior_;
  DraftCosts costs_;
  int plain_streams_ = 0;
  double plain_seconds_ = 0;  // lately, for so many streams and no drafts
  int steps_since_plain_ = 0;
};

}  // namespace windlass
