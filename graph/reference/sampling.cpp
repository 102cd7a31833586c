// The rules of graph/sampling.h, by sorting.
#include "graph/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/reference/tensor.h"

namespace windlass::reference {
namespace {

using enum op::Sample::Operand;

constexpr double kBanned = -std::numeric_limits<double>::infinity();

void report_logprobs(std::span<const double> logits, int alternatives, SampleResult& result) {
  const double largest = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - largest);
  const auto logprob = [&](TokenId token) { return static_cast<float>(logits[token] - largest - std::log(total)); };

  result.logprob = logprob(result.token);
  result.rank =
      1 + static_cast<int>(std::ranges::count_if(logits, [&](double logit) { return logit > logits[result.token]; }));
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, std::greater{}, [&](TokenId token) { return logits[token]; });
  for (int i = 0; i < alternatives; ++i) result.top[i] = {tokens[i], logprob(tokens[i])};
}

double penalise(double logit, std::int64_t history, const SampleRow& row) {
  if (history == 0) return logit;
  logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
  const std::int64_t generated = history & ~kInPrompt;
  return generated == 0 ? logit : logit - static_cast<double>(generated) * row.frequency_penalty - row.presence_penalty;
}

std::vector<double> adjusted(std::span<const double> raw, const SampleRow& row, const op::Sample& op,
                             const Call& call) {
  std::vector<double> logits(raw.begin(), raw.end());
  for (int i = 0; i < row.bias_count; ++i) {
    const auto entry = call.in(kBiases).record<TokenBias>(row.first_bias + i);
    logits.at(entry.token) += entry.bias;
  }
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (row.penalised != 0) {
      logits[token] = penalise(logits[token], call.in(kHistory).integer(row.slot * std::ssize(logits) + token), row);
    }
    const bool masked =
        row.mask >= 0 &&
        (call.in(kMasks).integer(row.mask * call.in(kMasks).width() + token / 32) >> token % 32 & 1) == 0;
    if (masked || token >= op.usable_tokens) logits[token] = kBanned;
  }
  return logits;
}

void drop_lighter_than(double threshold, std::vector<double>& weights) {
  std::ranges::replace_if(weights, [&](double weight) { return weight < threshold; }, 0.0);
}

// The first index at which the running sum passes `share` of the total, or the last that weighs anything.
std::size_t index_at_share(const std::vector<double>& weights, double share, auto passes) {
  const double goal = share * std::accumulate(weights.begin(), weights.end(), 0.0);
  std::size_t found = 0;
  double running = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!(weights[i] > 0)) continue;
    found = i;
    running += weights[i];
    if (passes(running, goal)) break;
  }
  return found;
}

TokenId draw(std::vector<double> weights, const SampleRow& row) {
  const auto best = std::ranges::max_element(weights);
  if (row.temperature == 0) return static_cast<TokenId>(best - weights.begin());

  const double largest = *best;
  for (double& weight : weights) weight = std::exp((weight - largest) / row.temperature);
  drop_lighter_than(row.min_p, weights);
  std::vector<double> sorted = weights;
  std::ranges::sort(sorted, std::greater{});
  if (row.top_k > 0 && row.top_k < std::ssize(sorted)) drop_lighter_than(sorted[row.top_k - 1], sorted);
  drop_lighter_than(sorted[index_at_share(sorted, row.top_p, std::greater_equal{})], weights);
  return static_cast<TokenId>(index_at_share(weights, row.uniform, std::greater{}));
}

SampleResult sample_row(const op::Sample& op, const Call& call, std::int64_t index) {
  const auto row = call.in(kRows).record<SampleRow>(index);
  const std::span<const double> logits = call.in(kLogits).row(index);
  SampleResult result{};
  result.non_finite = std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); }) ? 0 : 1;
  if (result.non_finite == 0) {
    result.token = row.scored_token >= 0 ? row.scored_token : draw(adjusted(logits, row, op, call), row);
    if (row.top_logprobs >= 0) report_logprobs(logits, row.top_logprobs, result);
  }
  if (row.scored_token < 0) {
    call.in(kLastTokens).data.at(row.slot) = result.token;
    if (row.penalised != 0) ++call.in(kHistory).row(row.slot)[result.token];
  }
  return result;
}

}  // namespace

void compute(const op::SetHistory&, const Call& call) {
  const std::span<double> history = call.in().row(call.in(1).integer(0));
  std::ranges::fill(history, 0);
  for (std::int64_t i = 0; i < call.in(2).rows(); ++i) {
    const auto entry = call.in(2).record<HistoryEntry>(i);
    history[entry.token] = entry.value;
  }
}

void compute(const op::Sample& op, const Call& call) {
  using Words = std::array<std::int32_t, kWordsOf<SampleResult>>;
  for (std::int64_t row = 0; row < call.out().rows(); ++row) {
    std::ranges::copy(std::bit_cast<Words>(sample_row(op, call, row)), call.out().row(row).begin());
  }
}

}  // namespace windlass::reference
