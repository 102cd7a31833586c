#include "model_runner/draft_runner.h"

#include <algorithm>
#include <utility>

namespace windlass {
namespace {

Extents pass_bounds(Extents bounds, const DrafterInfo& drafter, int streams) {
  bounds[Symbol::sequences] = bounds[Symbol::rows] = bounds[Symbol::slots] = streams;
  // A head's pass has one token a stream, and sees the text program's hidden states as a table.
  if (drafter.is_head) bounds[Symbol::embeddings] = std::exchange(bounds[Symbol::tokens], streams);
  return bounds;
}

std::span<const CacheGroup> groups_of_drafter(const ModelInfo& model) {
  const DrafterInfo& drafter = model.drafter.value();
  return std::span(model.cache.groups).subspan(drafter.first_group, drafter.end_group - drafter.first_group);
}

}  // namespace

DraftRunner::DraftRunner(const Model& model, Backend& backend, const Extents& text_bounds, int streams,
                         int usable_tokens, const PassOptions& passes)
    : info_(model.info().drafter.value()),
      text_bounds_(text_bounds),
      pass_bounds_(pass_bounds(text_bounds, info_, streams)),
      sampler_(backend, info_.vocabulary, std::min(usable_tokens, info_.vocabulary), pass_bounds_, "draft_"),
      inputs_(info_.position_axes, groups_of_drafter(model.info()), backend.device().page_size) {
  const DType precision = precision_on(backend, info_.weight_type);
  pass_ = backend.compile(optimise(model.draft_graph(precision), backend, passes).graph, pass_bounds_);
  if (!info_.is_head) return;
  write_entries_ = backend.compile(optimise(model.head_cache_graph(precision), backend, passes).graph, text_bounds_);
}

void DraftRunner::submit(const Plan& pass) {
  tokens_.clear();
  hidden_rows_.clear();
  plan_.chunks.clear();
  for (const Chunk& given : pass.chunks) {
    // Two models with one tokenizer may pad their vocabularies differently.
    for (const TokenId token : given.tokens) tokens_.push_back(token < info_.vocabulary ? token : 0);
    hidden_rows_.push_back(given.hidden_row);
    Chunk& chunk = plan_.chunks.emplace_back(in_own_groups(given));
    chunk.slot = static_cast<int>(plan_.chunks.size()) - 1;
    if (!info_.is_head) chunk.positions = &text_positions_;
  }
  pass_->enqueue(build_run(pass_bounds_));
  draw();
}

void DraftRunner::draw() {
  const auto is_unknown = [&](TokenId token) { return token >= info_.vocabulary; };
  params_.clear();
  for (Chunk& chunk : plan_.chunks) {
    if (chunk.draw.params == nullptr) continue;
    SamplingParams& params = params_.emplace_back(*chunk.draw.params);
    params.repetition_penalty = 1;
    params.frequency_penalty = params.presence_penalty = 0;
    params.top_logprobs = params.top_logprobs.value_or(0);
    std::erase_if(params.logit_bias, [&](const TokenBias& bias) { return is_unknown(bias.token); });
    const std::span<const TokenId> banned = chunk.draw.banned;
    chunk.draw = {&params, chunk.draw.choice, {banned.begin(), std::ranges::find_if(banned, is_unknown)}};
    if (info_.is_head) ++chunk.past;  // the draw's key is the place of the token that it guesses
  }
  sampler_.submit(plan_);
}

// Whichever guesses are kept, each row that counts is followed by its own draw, which is on the device.
void DraftRunner::prepare_entries(const Plan& step) {
  if (!write_entries_ || step.chunks.empty()) return;
  tokens_.clear();
  plan_.chunks.clear();
  for (const Chunk& given : step.chunks) {
    if (!given.tokens.empty()) tokens_.insert(tokens_.end(), given.tokens.begin() + 1, given.tokens.end());
    tokens_.push_back(given.draw.params == nullptr ? given.successor : -1 - given.slot);
    for (int draft = 0; draft < std::ssize(given.drafts); ++draft)
      tokens_.push_back(-1 - (given.first_spare_slot + draft));
    plan_.chunks.push_back(
        in_own_groups({.past = given.past, .count = given.count, .cache = given.cache, .positions = given.positions}));
  }
  unwritten_ = build_run(text_bounds_);
}

void DraftRunner::write_entries() {
  if (const std::optional<Run> run = std::exchange(unwritten_, {})) write_entries_->enqueue(*run);
}

void DraftRunner::abandon() {
  unwritten_.reset();
  sampler_.abandon();
}

Chunk DraftRunner::in_own_groups(Chunk chunk) const {
  chunk.cache = chunk.cache.subspan(info_.first_group);
  return chunk;
}

// Deals `tokens_` out to the chunks.
Run DraftRunner::build_run(const Extents& bounds) {
  past_first_.assign(tokens_.size(), 1);
  std::size_t first = 0;
  for (Chunk& chunk : plan_.chunks) {
    chunk.tokens = std::span(tokens_).subspan(first, chunk.count);
    if (chunk.past == 0) past_first_[first] = 0;
    first += chunk.count;
  }
  Run run = inputs_.build(plan_, bounds);
  named_.assign(run.inputs.begin(), run.inputs.end());
  named_.push_back({port::kHiddenRows, bytes_of(hidden_rows_)});
  named_.push_back({port::kPastFirst, bytes_of(past_first_)});
  run.inputs = named_;
  return run;
}

}  // namespace windlass
