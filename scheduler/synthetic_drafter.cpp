// Guesses that the last token repeats, and spoils a share of its guesses. Nothing else is pretended: the engine learns
// their chance and checks them as it does any others.
#include "model_runner/sampler.h"
#include "scheduler/drafter.h"
#include "scheduler/odds.h"

namespace windlass {
namespace {

class SyntheticDrafter final : public Drafter {
 public:
  SyntheticDrafter(const Request& request, int choice, double rate)
      : seed_(~request.sampling.seed), choice_(choice), rate_(rate), tested_(request.prompt.size() + 1) {}

  std::vector<Guess> guess(std::span<const TokenId> tokens, int most) override {
    for (; tested_ < tokens.size(); ++tested_) odds_.count(tokens[tested_] == guess_at(tested_, tokens[tested_ - 1]));
    std::vector<Guess> guesses;
    while (std::ssize(guesses) < most)
      guesses.push_back({guess_at(tokens.size() + guesses.size(), tokens.back()), odds_.chance()});
    return guesses;
  }

 private:
  TokenId guess_at(std::size_t place, TokenId last) const {
    const TokenId other = last == 0 ? 1 : 0;
    return keyed_uniform(seed_, choice_, static_cast<int>(place)) < rate_ ? last : other;
  }

  std::uint64_t seed_;  // not that of the draws
  int choice_;
  double rate_;
  std::size_t tested_;
  Odds odds_{0.5F};
};

}  // namespace

std::unique_ptr<Drafter> make_synthetic_drafter(const Request& request, int choice, double acceptance_rate) {
  return std::make_unique<SyntheticDrafter>(request, choice, acceptance_rate);
}

}  // namespace windlass
