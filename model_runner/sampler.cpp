#include "model_runner/sampler.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "graph/build.h"
#include "model_runner/model.h"
#include "model_runner/step_inputs.h"

namespace windlass {
namespace {

constexpr const char* kRows = "sample_rows";
constexpr const char* kBiases = "biases";
constexpr const char* kMasks = "masks";
constexpr const char* kSlot = "slot";
constexpr const char* kEntries = "entries";

// Below this a draw is greedy anyway, and devices that flush subnormals would divide by zero.
constexpr float kLowestTemperature = 1e-6F;

// What a step waits for all its masks together, beyond the time that its forward run gave them.
constexpr std::chrono::milliseconds kMaskGrace{20};
// The same for the masks after guesses. One that is late costs only its guess.
constexpr std::chrono::milliseconds kDraftMaskGrace{2};

Value history_state(int vocabulary, const std::string& prefix) {
  return state(prefix + "history", {DType::i32, {Symbol::slots, vocabulary}});
}

Graph sampling_graph(int vocabulary, int usable_tokens, const std::string& prefix) {
  const Value results =
      sample({.usable_tokens = usable_tokens},
             {state(prefix + port::kLogits, {DType::f32, {Symbol::rows, vocabulary}}),
              input(kRows, {DType::i32, {Symbol::rows, kWordsOf<SampleRow>}}),
              input(kBiases, {DType::i32, {Symbol::entries, kWordsOf<TokenBias>}}),
              input(kMasks, {DType::i32, {Symbol::masks, ceil_div(vocabulary, 32)}}), history_state(vocabulary, prefix),
              state(prefix + port::kLastTokens, {DType::i32, {Symbol::slots}})});
  return {prefix + "sample", {{.name = "results", .value = results}}};
}

Graph history_graph(int vocabulary, const std::string& prefix) {
  const Value written = set_history(history_state(vocabulary, prefix), input(kSlot, {DType::i32, {1}}),
                                    input(kEntries, {DType::i32, {Symbol::entries, kWordsOf<HistoryEntry>}}));
  return {"history", {{.name = "written", .value = written, .kind = Output::Kind::effect}}};
}

// The SplitMix64 step.
std::uint64_t mix(std::uint64_t bits) {
  bits += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

bool allows_only(std::span<const std::uint32_t> mask, std::span<const TokenBias> bans) {
  int others = 0;
  for (const std::uint32_t word : mask) others += std::popcount(word);
  for (const TokenBias& ban : bans) others -= static_cast<int>(mask[ban.token / 32] >> ban.token % 32 & 1U);
  return others == 0;
}

}  // namespace

bool is_penalised(const SamplingParams& params) {
  return params.repetition_penalty != 1 || params.frequency_penalty != 0 || params.presence_penalty != 0;
}

float keyed_uniform(std::uint64_t seed, int choice, int position) {
  const std::uint64_t key = static_cast<std::uint64_t>(choice) << 32 | static_cast<std::uint32_t>(position);
  return static_cast<float>(mix(mix(seed) + key) >> 40) * 0x1p-24F;
}

Sampler::Sampler(Backend& backend, int vocabulary, int usable_tokens, const Extents& bounds, const std::string& prefix)
    : vocabulary_(vocabulary), asynchronous_(backend.device().depth > 1), bounds_(bounds), seen_(vocabulary) {
  bounds_[Symbol::masks] = bounds[Symbol::slots];
  bounds_[Symbol::entries] = bounds[Symbol::sequences] * std::min(vocabulary, 2 * kMaxTokenBiases);
  sample_ = backend.compile(sampling_graph(vocabulary, usable_tokens, prefix), bounds_);
  bounds_[Symbol::entries] = vocabulary;
  set_history_ = backend.compile(history_graph(vocabulary, prefix), bounds_);
}

void Sampler::set_history(const History& history) {
  entries_.clear();
  const auto seen = [&](TokenId token) -> std::int32_t& {
    if (seen_[token] == 0) entries_.push_back({token, 0});
    return seen_[token];
  };
  for (const TokenId token : history.prompt) seen(token) |= kInPrompt;
  for (const TokenId token : history.generated) ++seen(token);
  for (const TokenId token : history.drafts) ++seen(token);
  for (HistoryEntry& entry : entries_) entry.value = std::exchange(seen_[entry.token], 0);

  const std::array<NamedBytes, 2> inputs{
      {{kSlot, std::as_bytes(std::span(&history.slot, 1))}, {kEntries, bytes_of(entries_)}}};
  Run run{.extents = bounds_, .inputs = inputs};
  run.extents[Symbol::entries] = std::ssize(entries_);
  set_history_->enqueue(run);
}

void Sampler::submit(const Plan& plan) {
  rows_.clear();
  biases_.clear();
  masks_.clear();
  for (const Chunk& chunk : plan.chunks) {
    for (const TokenId token : chunk.scored) {
      rows_.push_back({.slot = chunk.slot, .scored_token = token, .top_logprobs = chunk.scored_top_logprobs});
    }
    if (chunk.draw.params != nullptr) add_draw(chunk);
  }
  steps_.push_back({.rows = static_cast<int>(rows_.size())});
  // A step with no result still reads one row, so that collecting it waits for the device.
  if (rows_.empty() && asynchronous_) rows_.push_back({.scored_token = 0});
  if (!rows_.empty() && constrained_.empty()) enqueue();
}

void Sampler::add_draw(const Chunk& chunk) {
  const Draw& draw = chunk.draw;
  const SamplingParams& params = *draw.params;
  const int position = chunk.past + chunk.count - static_cast<int>(chunk.drafts.size());
  const int first_bias = static_cast<int>(biases_.size());
  for (const TokenBias& bias : params.logit_bias) {
    if (!std::ranges::binary_search(draw.banned, bias.token)) biases_.push_back(bias);
  }
  for (const TokenId token : draw.banned) biases_.push_back({token, -std::numeric_limits<float>::infinity()});
  if (draw.constraint) {
    constrained_.push_back({static_cast<int>(rows_.size()), static_cast<int>(draw.banned.size()), draw.constraint,
                            static_cast<int>(chunk.drafts.size())});
  }
  rows_.push_back({.slot = chunk.slot,
                   .temperature = params.temperature < kLowestTemperature ? 0 : params.temperature,
                   .top_k = params.top_k < vocabulary_ ? params.top_k : 0,
                   .top_p = params.top_p,
                   .min_p = params.min_p,
                   .uniform = keyed_uniform(params.seed, draw.choice, position),
                   .penalised = is_penalised(params) ? 1 : 0,
                   .repetition_penalty = params.repetition_penalty,
                   .frequency_penalty = params.frequency_penalty,
                   .presence_penalty = params.presence_penalty,
                   .first_bias = first_bias,
                   .bias_count = static_cast<int>(biases_.size()) - first_bias,
                   .top_logprobs = params.top_logprobs.value_or(-1)});
  for (int draft = 0; draft < std::ssize(chunk.drafts); ++draft) {
    SampleRow& row = rows_.emplace_back(SampleRow(rows_.back()));
    row.slot = chunk.first_spare_slot + draft;
    row.uniform = keyed_uniform(params.seed, draw.choice, position + 1 + draft);
  }
}

void Sampler::flush() {
  if (constrained_.empty()) return;
  const auto deadline = std::chrono::steady_clock::now() + kMaskGrace;
  for (const Constrained& draw : constrained_) {
    if (!draw.constraint->wait_for_mask(deadline)) {
      steps_.back().failures.emplace_back(draw.row, kMaskTooLate);
    } else if (const std::span<const std::uint32_t> mask = draw.constraint->mask(); is_mask(mask)) {
      add_mask(rows_[draw.row], draw.bans, mask);
    } else {
      steps_.back().failures.emplace_back(draw.row, kConstraintFailed);
    }
  }
  const auto draft_deadline = std::chrono::steady_clock::now() + kDraftMaskGrace;
  for (const Constrained& draw : constrained_) add_masks_of_drafts(draw, draft_deadline);
  constrained_.clear();
  enqueue();
}

void Sampler::add_masks_of_drafts(const Constrained& draw, std::chrono::steady_clock::time_point deadline) {
  for (int guesses = 1; guesses <= draw.drafts; ++guesses) {
    const std::span<const std::uint32_t> mask = draw.constraint->mask_after(guesses, deadline);
    if (!is_mask(mask)) {
      steps_.back().failures.emplace_back(draw.row + guesses, kMaskTooLate);
      return;  // nothing after it is kept
    }
    add_mask(rows_[draw.row + guesses], draw.bans, mask);
  }
}

void Sampler::add_mask(SampleRow& row, int bans, std::span<const std::uint32_t> mask) {
  row.mask = static_cast<int>(masks_.size() / mask.size());
  masks_.insert(masks_.end(), mask.begin(), mask.end());
  // A grammar that can only end outranks min_tokens, or no token would be left.
  const auto banned = std::span(biases_).subspan(row.first_bias, row.bias_count).last(bans);
  if (!banned.empty() && allows_only(mask, banned)) row.bias_count -= bans;
}

void Sampler::enqueue() {
  const std::array<NamedBytes, 3> inputs{
      {{kRows, bytes_of(rows_)}, {kBiases, bytes_of(biases_)}, {kMasks, bytes_of(masks_)}}};
  Run run{.extents = bounds_, .inputs = inputs};
  run.extents[Symbol::rows] = std::ssize(rows_);
  run.extents[Symbol::entries] = std::ssize(biases_);
  run.extents[Symbol::masks] = std::ssize(masks_) / ceil_div(vocabulary_, 32);
  sample_->enqueue(run);
  steps_.back().enqueued = true;
}

std::span<const SampleResult> Sampler::collect() {
  if (steps_.size() == 1) flush();
  const Step step = std::move(steps_.front());
  steps_.pop_front();
  results_.resize(step.rows);
  if (step.enqueued) {
    const Bytes bytes = sample_->collect().front();
    if (step.rows > 0) std::memcpy(results_.data(), bytes.data(), step.rows * sizeof(SampleResult));
  }
  for (const auto& [row, token] : step.failures) results_[row].token = token;
  return results_;
}

void Sampler::abandon() {
  constrained_.clear();
  for (const Step& step : std::exchange(steps_, {})) {
    if (step.enqueued) sample_->collect();
  }
}

}  // namespace windlass
