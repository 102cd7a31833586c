// Sampling, one row to a task. graph/sampling.h has the rules.
#include <cmath>
#include <limits>

#include "ops/steps/step.h"
#include "ops/token_draw.h"

namespace windlass::cpu {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();
constexpr std::int64_t kMaskBits = 32;

void penalise(const SampleRow& row, const std::int32_t* history, std::span<float> logits) {
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (history[token] == 0) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
    const std::int32_t generated = history[token] & ~kInPrompt;
    if (generated > 0) logit -= static_cast<float>(generated) * row.frequency_penalty + row.presence_penalty;
  }
}

void apply_mask(const std::uint32_t* mask, std::span<float> logits) {
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if ((mask[token / kMaskBits] >> token % kMaskBits & 1U) == 0) logits[token] = kBanned;
  }
}

void list_largest(std::span<const float> logits, std::span<TokenLogprob> top) {
  if (top.empty()) return;
  std::ranges::fill(top, TokenLogprob{0, kBanned});
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] <= top.back().logprob) continue;
    std::size_t place = top.size() - 1;
    for (; place > 0 && top[place - 1].logprob < logits[token]; --place) top[place] = top[place - 1];
    top[place] = {static_cast<TokenId>(token), logits[token]};
  }
}

class SampleStep {
 public:
  SampleStep(const op::Sample& sample, const Site& site)
      : site_(site),
        kernels_(site.device.kernels),
        vocabulary_(site.input_type(op::Sample::kLogits).width()),
        usable_(std::min(sample.usable_tokens, vocabulary_)),
        draws_(site.device.pool.size()) {
    site.device.reserve_thread_scratch(vocabulary_);
  }

  void operator()(const Extents& extents) {
    site_.device.pool.for_each(site_.input_type(op::Sample::kLogits).rows(extents), [&](std::int64_t row, int thread) {
      const std::span logits(site_.inputs[op::Sample::kLogits].as<const float>() + row * vocabulary_, vocabulary_);
      site_.outputs[0].as<SampleResult>()[row] =
          sample(site_.inputs[op::Sample::kRows].as<SampleRow>()[row], logits, thread);
    });
  }

 private:
  std::int32_t* history(const SampleRow& row) const {
    return site_.inputs[op::Sample::kHistory].as<std::int32_t>() + row.slot * vocabulary_;
  }

  SampleResult sample(const SampleRow& row, std::span<const float> raw, int thread) {
    const std::span scratch(site_.device.thread_scratch(thread), vocabulary_);
    SampleResult result{};
    result.non_finite = kernels_.all_finite(raw.data(), vocabulary_) ? 0 : 1;
    if (result.non_finite == 0) {
      result.token = row.scored_token >= 0 ? row.scored_token : choose(row, raw, scratch, thread);
      if (row.top_logprobs >= 0) report(row, raw, scratch, result);
    }
    if (row.scored_token < 0) {
      site_.inputs[op::Sample::kLastTokens].as<TokenId>()[row.slot] = result.token;
      if (row.penalised != 0) ++history(row)[result.token];
    }
    return result;
  }

  // The usable tokens' logits after biases, penalties and the mask.
  std::span<float> adjust(const SampleRow& row, std::span<const float> raw, std::span<float> logits) const {
    std::ranges::copy(raw, logits.begin());
    for (std::int32_t i = 0; i < row.bias_count; ++i) {
      const TokenBias& bias = site_.inputs[op::Sample::kBiases].as<TokenBias>()[row.first_bias + i];
      logits[bias.token] += bias.bias;
    }
    if (row.penalised != 0) penalise(row, history(row), logits);
    if (row.mask >= 0) {
      const std::int64_t words = ceil_div(vocabulary_, kMaskBits);
      apply_mask(site_.inputs[op::Sample::kMasks].as<std::uint32_t>() + row.mask * words, logits);
    }
    return logits.first(usable_);
  }

  // The first of the largest. Block by block, since a scalar search of a whole vocabulary takes 1% of a small step.
  TokenId best_of(std::span<const float> logits) const {
    constexpr std::int64_t kBlock = 1024;
    std::int64_t best_block = 0;
    float best = kBanned;
    for (std::int64_t first = 0; first < usable_; first += kBlock) {
      const float largest = kernels_.largest(&logits[first], std::min(kBlock, usable_ - first));
      if (largest > best) best_block = first;
      best = std::max(best, largest);
    }
    return static_cast<TokenId>((std::ranges::find(logits.subspan(best_block), best) - logits.begin()) % usable_);
  }

  // The largest is infinite if every token is banned, or if a tiny repetition penalty overflowed a logit.
  TokenId choose(const SampleRow& row, std::span<const float> raw, std::span<float> scratch, int thread) {
    const bool is_adjusted = row.bias_count > 0 || row.penalised != 0 || row.mask >= 0;
    if (row.temperature <= 0 && !is_adjusted) return best_of(raw.first(usable_));
    const std::span logits = adjust(row, raw, scratch);
    if (row.temperature > 0) {
      const float largest = kernels_.largest(logits.data(), usable_);
      if (std::isfinite(largest)) return draws_[thread].draw(kernels_, row, logits, largest);
    }
    return best_of(logits);
  }

  void report(const SampleRow& row, std::span<const float> raw, std::span<float> scratch, SampleResult& result) const {
    const float largest = kernels_.largest(raw.data(), vocabulary_);
    const float log_total = std::log(kernels_.exponentiate(raw.data(), largest, 1, scratch.data(), vocabulary_).sum);
    const float chosen = raw[result.token];
    result.logprob = chosen - largest - log_total;
    result.rank =
        1 + static_cast<std::int32_t>(std::ranges::count_if(raw, [&](float logit) { return logit > chosen; }));
    const std::span top = std::span(result.top).first(std::min(row.top_logprobs, kMaxTopLogprobs));
    list_largest(raw, top);
    for (TokenLogprob& entry : top) entry.logprob = entry.logprob - largest - log_total;
  }

  Site site_;
  const Kernels& kernels_;
  std::int64_t vocabulary_;
  std::int64_t usable_;
  std::vector<TokenDraw> draws_;
};

}  // namespace

Step make_step(const op::Sample& sample, const Site& site) { return SampleStep(sample, site); }

Step make_step(const op::SetHistory&, const Site& site) {
  return [site](const Extents& extents) {
    const std::int64_t vocabulary = site.input_type(0).width();
    std::int32_t* history = site.inputs[0].as<std::int32_t>() + *site.inputs[1].as<std::int32_t>() * vocabulary;
    // Writing zeros over zeros would make untouched pages resident.
    std::ranges::replace_if(history, history + vocabulary, [](std::int32_t value) { return value != 0; }, 0);
    for (const HistoryEntry& entry : std::span(site.inputs[2].as<HistoryEntry>(), site.input_type(2).rows(extents))) {
      history[entry.token] = entry.value;
    }
  };
}

}  // namespace windlass::cpu
