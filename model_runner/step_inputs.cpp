#include "model_runner/step_inputs.h"

#include <algorithm>

namespace windlass {

StepInputs::StepInputs(const ModelInfo& model, int page_size)
    : StepInputs(model.position_axes,
                 {model.cache.groups.begin(), std::ranges::find_if(model.cache.groups, &CacheGroup::of_draft_model)},
                 page_size) {}

Run StepInputs::build(const Plan& plan, const Extents& bounds) {
  int total = 0;
  for (const Chunk& chunk : plan.chunks) total += chunk.count;

  positions_.resize(total);
  tokens_.clear();
  long_rope_.clear();
  key_ends_.clear();
  tables_.clear();
  logit_rows_.clear();
  for (const Chunk& chunk : plan.chunks) append(chunk);

  embedding_rows_.assign(total, -1);
  for (const EmbeddingRun& run : plan.embeddings) {
    std::ranges::copy(run.rows, embedding_rows_.begin() + run.first_token);
  }

  named_.assign({{port::kTokens, bytes_of(tokens_)},
                 {port::kPositions, positions_.bytes()},
                 {port::kLongRope, bytes_of(long_rope_)},
                 {port::kKeyEnds, bytes_of(key_ends_)},
                 {port::kLogitRows, bytes_of(logit_rows_)},
                 {port::kEmbeddingRows, bytes_of(embedding_rows_)}});
  tables_.add_inputs(named_);
  Run run{.extents = bounds, .inputs = named_};
  run.extents[Symbol::tokens] = total;
  run.extents[Symbol::sequences] = std::ssize(plan.chunks);
  run.extents[Symbol::pages] = tables_.pages();
  run.extents[Symbol::rows] = std::ssize(logit_rows_);
  return run;
}

void StepInputs::append(const Chunk& chunk) {
  const int first = static_cast<int>(tokens_.size());
  const int end = chunk.past + chunk.count;
  tables_.append(chunk, first);
  if (chunk.tokens.empty()) tokens_.push_back(-1 - chunk.slot);
  tokens_.insert(tokens_.end(), chunk.tokens.begin(), chunk.tokens.end());
  tokens_.insert(tokens_.end(), chunk.drafts.begin(), chunk.drafts.end());
  chunk.positions->write(chunk.past, chunk.count, positions_, first);
  long_rope_.resize(tokens_.size(), chunk.long_rope ? 1 : 0);
  for (int token = chunk.past; token < end; ++token) key_ends_.push_back(past_media(chunk.two_way_images, token + 1));

  for (int row = 0; row < std::ssize(chunk.scored); ++row) logit_rows_.push_back(first + row);
  if (chunk.draw.params == nullptr) return;
  for (auto row = chunk.count - 1 - std::ssize(chunk.drafts); row < chunk.count; ++row)
    logit_rows_.push_back(first + row);
}

}  // namespace windlass
