// The programs behind the forward one: they turn the logits, which stay on the device, into tokens.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "graph/backend.h"
#include "model_runner/plan.h"

namespace windlass {

// These stand for the token in the result of a draw whose constraint has failed, or had no mask in time. A draw
// after a guess that has no mask is always too late.
inline constexpr TokenId kConstraintFailed = -1;
inline constexpr TokenId kMaskTooLate = -2;

bool is_penalised(const SamplingParams& params);

// In [0, 1), and a function of its arguments alone, so that a draw does not depend on what else is running.
float keyed_uniform(std::uint64_t seed, int choice, int position);

class Sampler {
 public:
  // `bounds` are those of the program whose states this shares. Their names begin with `prefix`.
  Sampler(Backend& backend, int vocabulary, int usable_tokens, const Extents& bounds, const std::string& prefix = "");

  void set_history(const History& history);

  // Samples the step whose forward run was just enqueued. If it has constraints, that is left to `flush`.
  void submit(const Plan& plan);
  // Waits briefly for the masks of a step that was held back, and enqueues it. Must precede the next forward run.
  void flush();
  bool holds_back() const { return !constrained_.empty(); }
  // The oldest step's results: for each chunk, its scored tokens and then its draws. Valid until the next call.
  std::span<const SampleResult> collect();

  int in_flight() const { return static_cast<int>(steps_.size()); }
  // Forgets the steps in flight, after a failure.
  void abandon();

 private:
  struct Step {
    int rows = 0;
    bool enqueued = false;
    std::vector<std::pair<int, TokenId>> failures{};  // a row, and what stands for its token
  };
  struct Constrained {
    int row = 0;
    int bans = 0;  // the last so many of the row's biases
    std::shared_ptr<TokenConstraint> constraint;
    int drafts = 0;  // rows after that one
  };

  void add_draw(const Chunk& chunk);
  void add_masks_of_drafts(const Constrained& draw, std::chrono::steady_clock::time_point deadline);
  void add_mask(SampleRow& row, int bans, std::span<const std::uint32_t> mask);
  bool is_mask(std::span<const std::uint32_t> words) const { return std::ssize(words) == ceil_div(vocabulary_, 32); }
  void enqueue();

  int vocabulary_;
  bool asynchronous_;
  Extents bounds_;
  std::unique_ptr<Program> sample_;
  std::unique_ptr<Program> set_history_;

  std::vector<SampleRow> rows_;
  std::vector<TokenBias> biases_;
  std::vector<std::uint32_t> masks_;
  std::vector<Constrained> constrained_;
  std::deque<Step> steps_;
  std::vector<SampleResult> results_;

  std::vector<std::int32_t> seen_;  // by token; zeros between calls
  std::vector<HistoryEntry> entries_;
};

}  // namespace windlass
