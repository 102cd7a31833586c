// Runs a model's drafter: the passes that guess, and what keeps an MTP head's cache level with the model's.
#pragma once

#include <deque>

#include "graph/compiler.h"
#include "model_runner/sampler.h"
#include "model_runner/step_inputs.h"

namespace windlass {

class DraftRunner {
 public:
  // `text_bounds` are those of the text program, and `streams` the most chunks in a pass.
  DraftRunner(const Model& model, Backend& backend, const Extents& text_bounds, int streams, int usable_tokens,
              const PassOptions& passes);

  // Starts a draft pass. It draws as the model would, with the same key, but with no penalties or masks.
  void submit(const Plan& pass);
  // One result, with a logprob, for each chunk that draws.
  std::span<const SampleResult> collect() { return sampler_.collect(); }
  int in_flight() const { return sampler_.in_flight(); }
  void abandon();

  // A head's entries for the tokens of a text step need its draws. So they are prepared while the plan lives, and
  // written once its sampling is enqueued, before any other run.
  void prepare_entries(const Plan& step);
  void write_entries();

 private:
  Chunk in_own_groups(Chunk chunk) const;
  Run build_run(const Extents& bounds);
  void draw();

  DrafterInfo info_;
  Extents text_bounds_;
  Extents pass_bounds_;
  Sampler sampler_;
  std::unique_ptr<Program> pass_;
  std::unique_ptr<Program> write_entries_;  // of a head
  std::optional<Run> unwritten_;

  Plan plan_;  // the given one, as the drafter sees it
  StepInputs inputs_;
  SequencePositions text_positions_;
  std::vector<TokenId> tokens_;
  std::vector<std::int32_t> hidden_rows_;
  std::vector<float> past_first_;
  std::vector<NamedBytes> named_;
  std::deque<SamplingParams> params_;
};

}  // namespace windlass
