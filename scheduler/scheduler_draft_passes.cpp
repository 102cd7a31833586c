// Guesses by the model's own drafter. Between two steps come some draft passes, each a plan that runs alone and gives
// streams one more guess. A draft model computes nothing until then, so it first catches up with the known tokens.
#include <algorithm>

#include "scheduler/scheduler.h"

namespace windlass {

std::optional<DraftPolicy::Prospect> Scheduler::prospect_of(std::size_t stream) {
  Sequence& sequence = *streams_[stream];
  const DrafterInfo& drafter = *options_.drafter;
  // With a step in flight, this is about the passes that could follow it.
  const std::span<const Guess> guesses = in_flight_.empty() ? sequence.passes.guesses : std::span<const Guess>();
  const auto made = static_cast<int>(guesses.size());
  // A stream that missed a pass joins no later one, so none waits long on another.
  const bool is_level = made == next_step() - 1 - last_model_step_;
  if (!is_level || made >= most_drafts(sequence) || sequence.known + made >= drafter.max_positions) return {};
  // Each step writes over the hidden states of the one before.
  if (drafter.is_head && in_flight_.empty() && sequence.drawn_in != last_model_step_) return {};

  double chance = pass_odds_.next_chance(sequence.passes, sequence.job->request);
  if (made == 0 && !sequence.guesses.empty() && draft_policy_.prefers_lookup(sequence.guesses.front().chance, chance))
    return {};
  for (const Guess& guess : guesses) chance *= guess.chance;
  if (made > 0 || drafter.is_head) return {{stream, chance}};
  // Catching up serves the rest of the reply, which is expected to be as long again.
  constexpr int kShortReply = 128;
  const int rest = std::min(sequence.job->final_length - sequence.known,
                            std::max(kShortReply, sequence.known - sequence.prompt_length()));
  return {{stream, chance, 1 + static_cast<double>(sequence.known - sequence.drafted) / rest}};
}

std::vector<DraftPolicy::Prospect> Scheduler::choose_pass(double gain) {
  std::vector<DraftPolicy::Prospect> prospects;
  if (!options_.drafter || streams_.empty()) return prospects;
  int room = room_for_drafts();
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    room -= static_cast<int>(streams_[stream]->guesses.size());
    if (const auto prospect = prospect_of(stream)) prospects.push_back(*prospect);
  }
  draft_policy_.choose_pass(prospects, static_cast<int>(streams_.size()), room, gain,
                            static_cast<int>(next_step() - 1 - last_model_step_));
  return prospects;
}

bool Scheduler::plan_pass(double gain) {
  for (const DraftPolicy::Prospect& prospect : choose_pass(gain)) add_to_pass(*streams_[prospect.stream]);
  return plan_.is_draft_pass = !plan_.chunks.empty();
}

void Scheduler::add_to_pass(Sequence& stream) {
  const std::vector<Guess>& made = stream.passes.guesses;
  const int end = stream.known + static_cast<int>(made.size());
  if (budget_.tokens <= 0 || cache_.missing(stream, end) > cache_.available()) return;
  cache_.reserve(stream, end);

  Chunk chunk{.past = end - 1,
              .count = 1,
              .tokens = {made.empty() ? &stream.tokens.back() : &made.back().token, 1},
              .cache = stream.cache,
              .positions = &stream.job->positions,
              .draw = stream.next_draw(),
              .hidden_row = stream.drawn_from_row};
  if (options_.drafter->is_head) {
    --chunk.past;
  } else if (made.empty()) {
    chunk.past = std::min(stream.drafted, end - 1);
    chunk.count = std::min(end - chunk.past, budget_.tokens);
    chunk.tokens = std::span(stream.tokens).subspan(chunk.past, chunk.count);
    stream.drafted = chunk.past + chunk.count;
    if (stream.drafted < end) chunk.draw = {};
  }
  planned_.push_back(
      {.sequence = &stream, .tokens = chunk.count, .draws = chunk.draw.params != nullptr, .is_stream = true});
  budget_.tokens -= chunk.count;
  stream.last_step = next_step();
  plan_.chunks.push_back(std::move(chunk));
}

// A drafter whose logits are not finite only fails to guess.
void Scheduler::record_pass(std::span<const SampleResult> draws) {
  auto draw = draws.begin();
  for (const Planned& chunk : in_flight_.front().chunks) {
    if (!chunk.draws) continue;
    if (draw->non_finite == 0) pass_odds_.add(chunk.sequence->passes, chunk.sequence->job->request, *draw);
    ++draw;
  }
}

// After a step has given the sequence tokens.
void Scheduler::settle_passes(Sequence& sequence, int tokens_before, int first_draw_row) {
  const std::span<const TokenId> drawn = std::span(sequence.tokens).subspan(tokens_before);
  sequence.drawn_in = recorded_ + 1;
  sequence.drawn_from_row = first_draw_row + static_cast<int>(drawn.size()) - 1;
  const auto made = static_cast<int>(sequence.passes.guesses.size());
  const int right = pass_odds_.settle(sequence.passes, sequence.job->request, drawn);
  // A draft model has computed each of its guesses but the last.
  if (made > 0 && !options_.drafter->is_head) sequence.drafted += std::min(right, made - 1);
}

}  // namespace windlass
