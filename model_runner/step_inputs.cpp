#include "model_runner/step_inputs.h"

#include <algorithm>

#include "model_runner/model.h"

namespace windlass {

Run StepInputs::build(const Plan& plan, const Extents& bounds) {
  int total = 0;
  for (const Chunk& chunk : plan.chunks) total += chunk.count;

  positions_.resize(total);
  tokens_.clear();
  cache_slots_.clear();
  sequences_.clear();
  pages_.clear();
  logit_rows_.clear();
  for (const Chunk& chunk : plan.chunks) append(chunk);

  embedding_rows_.assign(total, -1);
  for (const EmbeddingRun& run : plan.embeddings) {
    std::ranges::copy(run.rows, embedding_rows_.begin() + run.first_token);
  }

  named_ = {{{port::kTokens, bytes_of(tokens_)},
             {port::kPositions, positions_.bytes()},
             {port::kSlots, bytes_of(cache_slots_)},
             {port::kSequences, bytes_of(sequences_)},
             {port::kPages, bytes_of(pages_)},
             {port::kLogitRows, bytes_of(logit_rows_)},
             {port::kEmbeddingRows, bytes_of(embedding_rows_)}}};
  Run run{.extents = bounds, .inputs = named_};
  run.extents[Symbol::tokens] = total;
  run.extents[Symbol::sequences] = std::ssize(sequences_);
  run.extents[Symbol::pages] = std::ssize(pages_);
  run.extents[Symbol::rows] = std::ssize(logit_rows_);
  return run;
}

void StepInputs::append(const Chunk& chunk) {
  const int first = static_cast<int>(tokens_.size());
  const int end = chunk.past + chunk.count;
  sequences_.push_back(
      {.first_token = first, .tokens = chunk.count, .past = chunk.past, .first_page = static_cast<int>(pages_.size())});
  pages_.insert(pages_.end(), chunk.pages.begin(), chunk.pages.begin() + ceil_div(end, page_size_));

  if (chunk.tokens.empty()) tokens_.push_back(-1 - chunk.slot);
  tokens_.insert(tokens_.end(), chunk.tokens.begin(), chunk.tokens.end());
  chunk.positions->write(chunk.past, chunk.count, positions_, first);
  for (int token = chunk.past; token < end; ++token) {
    cache_slots_.push_back(chunk.pages[token / page_size_] * page_size_ + token % page_size_);
  }

  for (int row = 0; row < std::ssize(chunk.scored); ++row) logit_rows_.push_back(first + row);
  if (chunk.draw.params != nullptr) logit_rows_.push_back(first + chunk.count - 1);
}

}  // namespace windlass
