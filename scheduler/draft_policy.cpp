#include "scheduler/draft_policy.h"

#include <algorithm>

namespace windlass {

double DraftPolicy::choose(std::span<std::vector<Guess>> guesses, int most) const {
  std::vector<std::pair<double, std::size_t>> candidates;  // the chance of being kept, and the stream
  for (std::size_t stream = 0; stream < guesses.size(); ++stream) {
    double chance = 1;
    for (const Guess& guess : guesses[stream]) candidates.emplace_back(chance *= guess.chance, stream);
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const auto& candidate) { return candidate.first; });

  auto tokens = static_cast<double>(guesses.size());
  double cost = 1 + tokens * row_cost_;
  const double plain_rate = tokens / cost;
  std::vector<std::size_t> kept(guesses.size());
  for (const auto& [chance, stream] : candidates) {
    if (most-- <= 0 || chance * cost <= tokens * row_cost_) break;
    tokens += chance;
    cost += row_cost_;
    ++kept[stream];
  }
  for (std::size_t stream = 0; stream < guesses.size(); ++stream) guesses[stream].resize(kept[stream]);
  return tokens / cost / plain_rate;
}

// A step's time is noisy, so each moves the estimate only a little. Plain steps draw it back towards the prior, or one
// bad spell would end drafting, and with it measuring, for good.
void DraftPolicy::observe(int streams, int drafts, double seconds) {
  constexpr double kLeastRowCost = 0.002;
  constexpr double kMostRowCost = 1;
  if (drafts == 0) {
    plain_seconds_ = streams == plain_streams_ ? 0.8 * plain_seconds_ + 0.2 * seconds : seconds;
    plain_streams_ = streams;
    row_cost_ += 0.002 * (prior_ - row_cost_);
  } else if (streams == plain_streams_ && plain_seconds_ > 0) {
    // What each draft added, as a share of a plain step. That is row_cost / (1 + streams * row_cost).
    const double share = (seconds / plain_seconds_ - 1) / drafts;
    const double expected = row_cost_ / (1 + streams * row_cost_);
    const double moved = expected + 0.1 * std::clamp(share - expected, -2 * expected, 2 * expected);
    row_cost_ =
        moved * streams < 1 ? std::clamp(moved / (1 - moved * streams), kLeastRowCost, kMostRowCost) : kMostRowCost;
  }
}

}  // namespace windlass
