// One step, as the scheduler hands it to the runner. Its pointers and spans need live only until it is submitted.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model_runner/cache_plan.h"
#include "model_runner/media.h"
#include "model_runner/pooling/params.h"
#include "model_runner/position_ids.h"
#include "model_runner/sampling_params.h"

namespace windlass {

// What no plan exceeds. Programs are compiled at these sizes.
struct PlanBounds {
  int tokens = 0;
  int sequences = 0;
  int logit_rows = 0;  // scored and drawn tokens together
  int context = 0;     // tokens in one sequence
  int embedding_rows = 0;
  int draft_rows = 0;  // each has a spare slot, after those of the sequences
};

// How to choose the token that follows a chunk.
struct Draw {
  const SamplingParams* params = nullptr;  // null if no token is wanted
  int choice = 0;
  std::span<const TokenId> banned{};  // ascending
  std::shared_ptr<TokenConstraint> constraint{};
};

// Consecutive tokens of one sequence.
struct Chunk {
  int slot = 0;
  int past = 0;  // tokens of the sequence already cached
  int count = 0;
  std::span<const TokenId> tokens{};    // empty if the one token is the slot's last, which the host has not seen yet
  std::span<const HeldBlocks> cache{};  // for each group; covers all that these tokens see
  const SequencePositions* positions = nullptr;
  std::span<const TokenId> scored{};  // scored[i] is to be scored as the successor of tokens[i]
  int scored_top_logprobs = 0;
  Draw draw{};
  const PoolingParams* pooling = nullptr;       // in place of a draw, if the chunk ends an input that is pooled
  std::span<const MediaSpan> two_way_images{};  // of the sequence; the chunk ends inside none
  bool long_rope = false;
  // Guesses that follow `tokens`, and are part of `count`. A token is drawn after each too, in a slot of its own, so
  // that a wrong guess leaves nothing in the sequence's.
  std::span<const TokenId> drafts{};
  int first_spare_slot = 0;
  // For an MTP head: the token after a chunk that does not draw; and in a draft pass, the row of the last step that
  // the sequence's last token was drawn from.
  TokenId successor = 0;
  int hidden_row = 0;

  int logit_rows() const { return static_cast<int>(scored.size() + drafts.size()) + (draw.params != nullptr ? 1 : 0); }
};

// Tokens of a step that stand for rows of the embedding cache.
struct EmbeddingRun {
  int first_token = 0;
  std::span<const std::int32_t> rows;
};

// What a penalised sequence has seen when it takes a slot.
struct History {
  int slot = 0;
  std::span<const TokenId> prompt;
  std::span<const TokenId> generated;
  std::span<const TokenId> drafts{};  // count as generated
};

// Stages of one run of the vision tower. A run's slices come in order, with no other run's in between.
struct VisionSlice {
  std::shared_ptr<const Media> media;
  const VisionBatch* batch = nullptr;  // one of the media's
  std::span<const std::int32_t> rows;  // where in the embedding cache each of the media's embeddings goes
  int first_stage = 0;
  int end_stage = 0;
  int shares = 0;  // if not 0, the stages are this many equal parts of the run's work
};

// How finely one run of the tower is to be cut, where its own stages would be too long.
struct TowerShares {
  int count = 0;    // 0 keeps the tower's stages
  double work = 0;  // of the whole run, in multiply-adds
};

// Its parts run in the order declared, so a chunk may use embeddings that the same step makes.
struct Plan {
  std::vector<History> histories;
  std::vector<VisionSlice> vision;
  std::vector<Chunk> chunks;
  std::vector<EmbeddingRun> embeddings;
  bool is_draft_pass = false;  // it has only chunks, for the model's drafter, and runs alone

  bool empty() const { return histories.empty() && vision.empty() && chunks.empty(); }
  void clear() {
    histories.clear();
    vision.clear();
    chunks.clear();
    embeddings.clear();
    is_draft_pass = false;
  }
};

}  // namespace windlass
