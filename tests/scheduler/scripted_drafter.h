// A drafter that is told the reply, and spoils some of its guesses. It is always sure, so all are checked.
#pragma once

#include <random>

#include "scheduler/drafter.h"

namespace windlass::test {

class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(const Request& request, std::vector<TokenId> reply, double right_share)
      : prompt_length_(request.prompt.size()), reply_(std::move(reply)), is_right_(right_share) {}

  std::vector<Guess> guess(std::span<const TokenId> tokens, int most) override {
    std::vector<Guess> guesses;
    for (std::size_t at = tokens.size() - prompt_length_; std::ssize(guesses) < most; ++at) {
      const TokenId token = at < reply_.size() ? reply_[at] : 0;
      guesses.push_back({is_right_(random_) ? token : std::abs(token - 1), 1});
    }
    return guesses;
  }

 private:
  std::size_t prompt_length_;
  std::vector<TokenId> reply_;
  std::bernoulli_distribution is_right_;
  std::minstd_rand random_;
};

}  // namespace windlass::test
