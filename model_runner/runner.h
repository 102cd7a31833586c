// Runs plans on a back end: vision slices, the forward program, then sampling or pooling.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "graph/compiler.h"
#include "model_runner/draft_runner.h"
#include "model_runner/model.h"
#include "model_runner/plan.h"
#include "model_runner/pooling/pooler.h"
#include "model_runner/sampler.h"
#include "model_runner/step_inputs.h"

namespace windlass {

struct RunnerOptions {
  PlanBounds bounds;
  int usable_tokens = 0;  // ids from here on are never sampled; 0 means the whole vocabulary
  PassOptions passes{};
};

// What a Runner compiles its programs for.
Extents extents_of(const PlanBounds& bounds, const ModelInfo& model, int page_size);

class Runner {
 public:
  // Optimises and compiles the model. The caller then allocates the back end's KV cache.
  Runner(const Model& model, Backend& backend, const RunnerOptions& options);

  // Steps that may be in flight. A third could not have its grammar masks, which follow from the first one's tokens.
  int depth() const { return std::min(backend_.device().depth, 2); }

  // Starts a step.
  void submit(const Plan& plan);
  // Waits for the oldest step. For each of its chunks come the scored tokens and then the draws, whose token may be
  // kConstraintFailed or kMaskTooLate. Valid until the next call.
  std::span<const SampleResult> collect();
  // Of a model that pools: the vectors of the step last collected, one for each chunk that asked.
  std::vector<std::vector<float>> take_pooled() { return std::exchange(pooled_, {}); }
  int in_flight() const;

  // Drops the steps in flight and runs one token through slot 0 and the first blocks. Throws if the device cannot.
  void restart();

  // Zero for a text-only model.
  int vision_stages() const { return vision_stages_; }
  TowerShares tower_shares(const VisionBatch& batch);

 private:
  void finish_step();
  Run vision_run(const VisionBatch& batch);
  void encode(const VisionSlice& slice);

  Backend& backend_;
  Extents bounds_;
  std::unique_ptr<Program> text_;
  StepInputs inputs_;
  std::vector<HeldBlocks> first_blocks_;
  std::unique_ptr<Sampler> sampler_;  // one of these two
  std::unique_ptr<Pooler> pooler_;
  std::vector<std::vector<float>> pooled_;
  std::unique_ptr<DraftRunner> drafter_;  // if the model has one

  std::unique_ptr<Program> vision_;
  int vision_stages_ = 0;
  std::vector<NamedBytes> vision_inputs_;
  std::vector<std::int32_t> vision_rows_;
};

}  // namespace windlass
