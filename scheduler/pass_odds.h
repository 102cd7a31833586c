// How likely the guesses of the model's own drafter are. Each takes a pass, so only those that are made can be tested.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "scheduler/drafter.h"
#include "scheduler/odds.h"

namespace windlass {

// What the drafter has done for one sequence.
struct PassGuesses {
  std::vector<Guess> guesses{};  // at the tokens after those recorded
  std::vector<int> sureness{};   // of each, as a band of the drafter's own probability
  std::optional<Odds> odds{};    // of this sequence's guesses

  void clear() {
    guesses.clear();
    sureness.clear();
  }
};

class PassOdds {
 public:
  // Of its next guess, before that is made.
  float next_chance(PassGuesses& made, const Request& request) const;
  void add(PassGuesses& made, const Request& request, const SampleResult& draw) const;
  // Tests the guesses against the tokens that came, and clears them. Returns how many were right.
  int settle(PassGuesses& made, const Request& request, std::span<const TokenId> drawn);

 private:
  static constexpr float kPrior = 0.7F;

  struct OfKind {
    Odds any{kPrior, 8};
    std::array<Odds, 6> by_sureness{Odds(0.95F), Odds(0.8F), Odds(0.65F), Odds(0.5F), Odds(0.3F), Odds(0.15F)};
  };

  // Greedy or not, and constrained or not.
  static std::size_t kind_of(const Request& request);

  std::array<OfKind, 4> kinds_;
};

}  // namespace windlass
