#include "model_runner/runner.h"

#include <algorithm>

#include "graph/divisible.h"

namespace windlass {
namespace {

int usable_tokens(const ModelInfo& model, const RunnerOptions& options) {
  return options.usable_tokens > 0 ? std::min(options.usable_tokens, model.vocabulary) : model.vocabulary;
}

}  // namespace

Extents extents_of(const PlanBounds& bounds, const ModelInfo& model, int page_size) {
  Extents extents;
  extents[Symbol::tokens] = bounds.tokens;
  extents[Symbol::sequences] = bounds.sequences;
  extents[Symbol::slots] = bounds.sequences + bounds.draft_rows;
  extents[Symbol::pages] = PageTables::most_pages(model.cache.groups, bounds, page_size);
  extents[Symbol::rows] = bounds.logit_rows;
  if (model.vision) {
    extents[Symbol::embeddings] = bounds.embedding_rows;
    extents[Symbol::cells] = extents[Symbol::windows] = extents[Symbol::frames] =
        std::min({model.vision->max_batch_cells, bounds.context, bounds.embedding_rows});
  }
  return extents;
}

Runner::Runner(const Model& model, Backend& backend, const RunnerOptions& options)
    : backend_(backend),
      bounds_(extents_of(options.bounds, model.info(), backend.device().page_size)),
      inputs_(model.info(), backend.device().page_size),
      first_blocks_(consecutive_blocks(model.info().cache.groups, 1, 1, backend.device().page_size)) {
  // A back end chooses its kernels by the cache's types, and sizes that are not known yet make no difference.
  if (!model.info().cache.groups.empty()) backend.allocate_cache(model.info().cache.layout, 0);
  const DType precision = precision_on(backend, model.info());
  text_ = backend.compile(optimise(model.text_graph(precision), backend, options.passes).graph, bounds_);
  if (model.info().pooling) {
    pooler_ = std::make_unique<Pooler>(*model.info().pooling, *text_);
  } else {
    sampler_ =
        std::make_unique<Sampler>(backend, model.info().vocabulary, usable_tokens(model.info(), options), bounds_);
  }
  if (!model.info().vision) return;
  const Graph tower = optimise(model.vision_graph(precision), backend, options.passes).graph;
  vision_ = backend.compile(tower, bounds_);
  vision_stages_ = tower.stage_count();
}

void Runner::submit(const Plan& plan) {
  if (pooler_) {
    pooler_->submit(plan, inputs_, bounds_);
    return;
  }
  sampler_->flush();
  for (const History& history : plan.histories) sampler_->set_history(history);
  for (const VisionSlice& slice : plan.vision) encode(slice);
  if (!plan.chunks.empty()) text_->enqueue(inputs_.build(plan, bounds_));
  sampler_->submit(plan);
}

std::span<const SampleResult> Runner::collect() {
  if (sampler_) return sampler_->collect();
  pooled_ = pooler_->collect();
  return {};
}

Run Runner::vision_run(const VisionBatch& batch) {
  vision_inputs_.assign({{port::kEmbeddingRows, bytes_of(vision_rows_)}});
  for (const VisionBatch::Input& input : batch.inputs) vision_inputs_.push_back({input.name, input.bytes});

  Run run{.extents = bounds_, .inputs = vision_inputs_};
  run.extents[Symbol::cells] = std::ssize(batch.rows);
  run.extents[Symbol::windows] = batch.windows;
  run.extents[Symbol::frames] = batch.frames;
  return run;
}

TowerShares Runner::tower_shares(const VisionBatch& batch) {
  constexpr double kShareWork = 1e9;  // some tens of milliseconds of one core
  const auto* divisible = dynamic_cast<const DivisibleProgram*>(vision_.get());
  const double work = divisible == nullptr ? 0 : divisible->work(vision_run(batch));
  if (work <= kShareWork * vision_stages_) return {};
  return {static_cast<int>(work / kShareWork), work};
}

void Runner::encode(const VisionSlice& slice) {
  vision_rows_.clear();
  for (const std::int32_t embedding : slice.batch->rows) vision_rows_.push_back(slice.rows[embedding]);
  Run run = vision_run(*slice.batch);
  run.first_stage = slice.first_stage;
  run.end_stage = slice.end_stage;
  slice.shares > 0 ? dynamic_cast<DivisibleProgram&>(*vision_).enqueue_shares(run, slice.shares)
                   : vision_->enqueue(run);
}

void Runner::restart() {
  backend_.finish();
  pooler_ ? pooler_->abandon() : sampler_->abandon();

  const std::array<std::int32_t, 1> zero{};
  const SequencePositions positions;
  const SamplingParams params;
  const PoolingParams pooling;
  submit({.chunks = {{.count = 1,
                      .tokens = zero,
                      .cache = first_blocks_,
                      .positions = &positions,
                      .draw = Draw{&params},
                      .pooling = &pooling}}});
  collect();
}

}  // namespace windlass
