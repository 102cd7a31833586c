#include "scheduler/pass_odds.h"

#include <algorithm>
#include <cmath>

namespace windlass {

std::size_t PassOdds::kind_of(const Request& request) {
  return (request.sampling.temperature > 0 ? 1 : 0) + (request.constraints.empty() ? 0 : 2);
}

float PassOdds::next_chance(PassGuesses& made, const Request& request) const {
  constexpr float kTrialsInherited = 16;
  if (!made.odds) made.odds.emplace(kinds_[kind_of(request)].any.chance(), kTrialsInherited);
  return made.odds->chance();
}

void PassOdds::add(PassGuesses& made, const Request& request, const SampleResult& draw) const {
  constexpr std::array kBands{0.9F, 0.7F, 0.5F, 0.3F, 0.1F};
  const auto sureness = std::ranges::count_if(kBands, [&](float least) { return std::exp(draw.logprob) < least; });
  made.sureness.push_back(static_cast<int>(sureness));
  made.guesses.push_back({draw.token, kinds_[kind_of(request)].by_sureness[sureness].chance()});
}

int PassOdds::settle(PassGuesses& made, const Request& request, std::span<const TokenId> drawn) {
  // Hope returns over some hundred tokens, so that a drafter that was given up is tried again.
  constexpr float kHope = 0.002F;
  OfKind& kind = kinds_[kind_of(request)];
  if (made.guesses.empty()) {
    kind.any.move_towards(kPrior, kHope);
    if (made.odds) made.odds->move_towards(kPrior, kHope);
  }
  std::size_t right = 0;
  for (; right < std::min(made.guesses.size(), drawn.size()); ++right) {
    const bool hit = made.guesses[right].token == drawn[right];
    for (Odds* odds : {&kind.any, &kind.by_sureness[made.sureness[right]], &made.odds.value()}) odds->count(hit);
    if (!hit) break;
  }
  made.clear();
  return static_cast<int>(right);
}

}  // namespace windlass
