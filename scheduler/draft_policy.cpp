#include "scheduler/draft_policy.h"

#include <algorithm>

namespace windlass {
namespace {

// A step's time is noisy, so each moves an estimate only a little.
double nudged(double estimate, double measured) {
  return estimate + 0.1 * std::clamp(measured - estimate, -2 * estimate, 2 * estimate);
}

}  // namespace

double DraftPolicy::stall() const {
  constexpr double kUsualUnitSeconds = 0.005;
  return costs_.stall_seconds / (plain_seconds_ > 0 ? unit_seconds() : kUsualUnitSeconds);
}

double DraftPolicy::choose(std::span<std::vector<Guess>> guesses, int most) const {
  auto tokens = static_cast<double>(guesses.size());
  const double plain_rate = tokens / step_cost(tokens);
  double cost = step_cost(tokens) + stall();

  std::vector<std::pair<double, std::size_t>> candidates;  // the chance of being kept, and the stream
  for (std::size_t stream = 0; stream < guesses.size(); ++stream) {
    double chance = 1;
    for (const Guess& guess : guesses[stream]) {
      chance *= guess.chance;
      if (chance * cost <= tokens * costs_.row) break;
      candidates.emplace_back(chance, stream);
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const auto& candidate) { return candidate.first; });

  std::vector<std::size_t> kept(guesses.size());
  for (const auto& [chance, stream] : candidates) {
    if (most-- <= 0 || chance * cost <= tokens * costs_.row) break;
    tokens += chance;
    cost += costs_.row;
    ++kept[stream];
  }
  const double gain = tokens / cost / plain_rate;
  for (std::size_t stream = 0; stream < guesses.size(); ++stream) guesses[stream].resize(gain > 1 ? kept[stream] : 0);
  return std::max(1.0, gain);
}

// A guess is worth the tokens that it adds, less those that its time would have given otherwise.
void DraftPolicy::choose_pass(std::vector<Prospect>& prospects, int streams, int most, double gain, int passes) const {
  const double rate = std::max(1.0, gain / (1 + passes * costs_.pass)) * streams / step_cost(streams);
  const auto worth = [&](const Prospect& prospect) {
    return prospect.chance - rate * costs_.row * (1 + costs_.pass * prospect.rows);
  };
  std::erase_if(prospects, [&](const Prospect& prospect) { return worth(prospect) <= 0; });
  std::ranges::stable_sort(prospects, std::greater(), worth);
  prospects.resize(std::min<std::size_t>(prospects.size(), std::max(most, 0)));
  double total = 0;
  for (const Prospect& prospect : prospects) total += worth(prospect);
  // The first pass also keeps its step from being queued.
  if (total <= rate * (costs_.pass + stall() * (passes == 0 ? 2 : 1))) prospects.clear();
}

bool DraftPolicy::is_worth_a_replay(int tokens, int streams) const {
  constexpr int kLongestReplay = 16;
  constexpr double kMostShareOfAStep = 0.5;
  return tokens <= kLongestReplay && tokens * streams * costs_.row <= kMostShareOfAStep * step_cost(streams);
}

bool DraftPolicy::wants_plain_step(int streams) const {
  return steps_since_plain_ >= (streams == plain_streams_ ? 128 : 16);
}

// Plain steps draw the costs back towards the priors, or one bad spell would end drafting, and with it measuring, for
// good.
void DraftPolicy::observe(const StepTime& step) {
  constexpr double kLeastRowCost = 0.002;
  constexpr double kMostRowCost = 1;
  constexpr double kForgetting = 0.002;
  if (prior_.row == 0) return;
  const double seconds = step.seconds - (step.ran_alone ? std::min(costs_.stall_seconds, step.seconds / 2) : 0);
  if (step.extra_rows == 0) {
    const bool is_recent = step.streams == plain_streams_ && !wants_plain_step(step.streams);
    plain_seconds_ = is_recent ? 0.8 * plain_seconds_ + 0.2 * std::min(seconds, 2 * plain_seconds_) : seconds;
    plain_streams_ = step.streams;
    steps_since_plain_ = 0;
    costs_.row += kForgetting * (prior_.row - costs_.row);
    costs_.pass += kForgetting * (prior_.pass - costs_.pass);
    return;
  }
  ++steps_since_plain_;
  if (step.streams != plain_streams_) return;
  // What each row added, as a share of a plain step.
  const double share = nudged(costs_.row / step_cost(step.streams), (seconds / plain_seconds_ - 1) / step.extra_rows);
  costs_.row = share * step.streams < 1 ? std::clamp(share / (1 - share * step.streams), kLeastRowCost, kMostRowCost)
                                        : kMostRowCost;
}

void DraftPolicy::observe_pass(const StepTime& pass) {
  // One that catches up on a prompt says little of the usual kind.
  if (plain_seconds_ == 0 || pass.extra_rows > pass.streams) return;
  const double seconds = pass.seconds - std::min(costs_.stall_seconds, pass.seconds / 2);
  costs_.pass = nudged(costs_.pass, seconds / unit_seconds() / step_cost(pass.streams + pass.extra_rows));
}

}  // namespace windlass
