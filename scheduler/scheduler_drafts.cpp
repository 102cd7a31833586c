// Speculation: which guesses a step checks, and what becomes of them. A step that has drafts runs alone, since the next
// one's lengths depend on its results.
#include <algorithm>

#include "model_runner/sampler.h"
#include "scheduler/scheduler.h"

namespace windlass {

// Guesses are made for the streams as they were last recorded. Prompts make better use of a step than guesses do.
double Scheduler::choose_drafts() {
  std::vector<Sequence*> streams;
  bool has_prompts = !free_slots_.empty() && parties_.next() != nullptr;
  for (Sequence* sequence : running_) {
    sequence->guesses.clear();
    if (sequence->backlog() == 0) continue;
    sequence->is_streaming() ? streams.push_back(sequence) : void(has_prompts = true);
  }
  if (!options_.speculation.make_drafter || has_prompts || streams.empty()) return 1;

  const auto count = static_cast<int>(streams.size());
  const int rows = std::min(options_.bounds.tokens, options_.bounds.logit_rows) - options_.two_way_tokens;
  const int most = std::min(options_.bounds.draft_rows, rows - count);
  std::vector<std::vector<Guess>> guesses(count);
  for (int index = 0; index < count; ++index) {
    Sequence& sequence = *streams[index];
    const int allowed = std::min({most, options_.speculation.most_drafts, sequence.most_drafts()});
    if (allowed <= 0) continue;
    if (!sequence.drafter) sequence.drafter = options_.speculation.make_drafter(sequence.job->request, sequence.choice);
    guesses[index] = sequence.drafter->guess(sequence.tokens, allowed);
  }
  const double gain = draft_policy_.choose(guesses, most);
  for (int index = 0; index < count; ++index) streams[index]->guesses = std::move(guesses[index]);
  return gain;
}

bool Scheduler::waits_for_drafts() {
  // Each such step leaves the device idle while the host plans the next.
  constexpr double kGainWorthWaitingFor = 1.25;
  if (in_flight_.empty() || !options_.speculation.make_drafter) return false;
  const bool has_drafts = std::ranges::any_of(in_flight_.back(), [](const Planned& chunk) { return chunk.drafts > 0; });
  return has_drafts || choose_drafts() >= kGainWorthWaitingFor;
}

// Lengthens the streams' chunks, which are all planned, with whatever blocks are left.
void Scheduler::add_drafts() {
  if (!in_flight_.empty() || std::ranges::any_of(planned_, [](const Planned& chunk) { return !chunk.draws; })) return;
  int spare_slot = options_.bounds.sequences;
  for (std::size_t index = 0; index < planned_.size(); ++index) {
    Sequence& sequence = *planned_[index].sequence;
    Chunk& chunk = plan_.chunks[index];
    int count = std::min({static_cast<int>(sequence.guesses.size()), budget_.tokens, budget_.logit_rows});
    while (count > 0 && cache_.missing_for_drafts(sequence, count) > cache_.available()) --count;
    if (count <= 0 || chunk.count != 1) continue;
    cache_.reserve_for_drafts(sequence, count);

    sequence.drafts.clear();
    for (const Guess& guess : std::span(sequence.guesses).first(count)) sequence.drafts.push_back(guess.token);
    chunk.drafts = sequence.drafts;
    chunk.count += count;
    chunk.first_spare_slot = spare_slot;
    for (int seen = 1; seen <= count && is_penalised(sequence.job->request.sampling); ++seen) {
      plan_.histories.push_back(sequence.history());
      plan_.histories.back().slot = spare_slot + seen - 1;
      plan_.histories.back().drafts = chunk.drafts.first(seen);
    }
    spare_slot += count;
    planned_[index].drafts = count;
    budget_.tokens -= count;
    budget_.logit_rows -= count;
  }
}

// The draws after the first, which has been taken. Each counts only if the guess before it was right.
void Scheduler::record_drafts(Sequence& sequence, std::span<const SampleResult> draws) {
  const auto count = static_cast<int>(draws.size());
  int kept = 0;
  for (; kept < count && sequence.state != Sequence::State::ended && sequence.tokens.back() == sequence.drafts[kept];
       ++kept) {
    if (draws[kept].non_finite != 0) return fail_non_finite(*sequence.job);
    ++sequence.computed;
    ++sequence.known;
    append_token(sequence, draws[kept]);
    ++counters_.accepted_at[kept];
  }
  ++counters_.drafts;
  counters_.draft_tokens += count;
  counters_.accepted_tokens += kept;
  sequence.has_stale_history |= kept > 0;
  if (kept < count) cache_.rewind(sequence);

  // The last event is this sequence's.
  Event& last = events_.back().event;
  for (int index = 0; index < count; ++index) {
    if (sequence.guesses[index].from_prediction)
      ++(index < kept ? last.accepted_predictions : last.rejected_predictions);
  }
}

void Scheduler::time_step(double seconds) {
  int drafts = 0;
  for (const Planned& chunk : in_flight_.front()) {
    if (!chunk.is_stream) return;
    drafts += chunk.drafts;
  }
  if (seconds > 0 && !in_flight_.front().empty())
    draft_policy_.observe(static_cast<int>(in_flight_.front().size()), drafts, seconds);
}

}  // namespace windlass
