// How often guesses of one kind have been right, recently.
#pragma once

namespace windlass {

class Odds {
 public:
  // The prior counts as so many trials.
  explicit Odds(float prior, float trials = 4) : hits_(prior * trials), trials_(trials) {}

  float chance() const { return hits_ / trials_; }
  void count(bool hit) {
    hits_ = hits_ * kMemory + (hit ? 1.0F : 0.0F);
    trials_ = trials_ * kMemory + 1;
  }
  void move_towards(float chance, float share) { hits_ += share * (chance * trials_ - hits_); }

 private:
  static constexpr float kMemory = 0.97F;

  float hits_;
  float trials_;
};

}  // namespace windlass
