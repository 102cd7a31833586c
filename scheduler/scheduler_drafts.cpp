// Speculation: which guesses a step checks, and what becomes of them. A step that has drafts runs alone, since the next
// one's lengths depend on its results.
#include <algorithm>

#include "model_runner/sampler.h"
#include "scheduler/scheduler.h"

namespace windlass {

// Prompts make better use of a step than guesses do.
void Scheduler::find_streams() {
  streams_.clear();
  Sequence* const waiting = parties_.next();
  bool has_prompts = waiting != nullptr && find_room(*waiting);
  for (Sequence* sequence : running_) {
    sequence->guesses.clear();
    if (sequence->backlog() == 0) continue;
    sequence->is_streaming() ? streams_.push_back(sequence) : void(has_prompts = true);
  }
  if (has_prompts || draft_policy_.wants_plain_step(static_cast<int>(streams_.size()))) streams_.clear();
}

// In the whole step.
int Scheduler::room_for_drafts() const {
  const int rows = std::min(options_.bounds.tokens, options_.bounds.logit_rows) - options_.two_way_tokens;
  return std::min(options_.bounds.draft_rows, rows - static_cast<int>(streams_.size()));
}

int Scheduler::most_drafts(const Sequence& stream) const {
  if (!draft_policy_.is_worth_a_replay(stream.backlog() - 1, static_cast<int>(streams_.size()))) return 0;
  return std::min({room_for_drafts(), options_.speculation.most_drafts, stream.most_drafts()});
}

// Guesses are made for the streams as they were last recorded. Returns what they are expected to gain.
double Scheduler::choose_drafts() {
  if (options_.bounds.draft_rows == 0) return 1;
  find_streams();
  if (streams_.empty()) return 1;

  std::vector<std::vector<Guess>> guesses(streams_.size());
  for (std::size_t index = 0; index < streams_.size(); ++index) {
    Sequence& stream = *streams_[index];
    const int most = most_drafts(stream);
    if (most <= 0) continue;
    if (const std::vector<Guess>& made = stream.passes.guesses; !made.empty()) {
      guesses[index].assign(made.begin(), made.begin() + std::min<std::ptrdiff_t>(most, std::ssize(made)));
    } else if (options_.speculation.make_drafter) {
      if (!stream.drafter) stream.drafter = options_.speculation.make_drafter(stream.job->request, stream.choice);
      guesses[index] = stream.drafter->guess(stream.tokens, most);
    }
  }
  const double gain = draft_policy_.choose(guesses, room_for_drafts());
  for (std::size_t index = 0; index < streams_.size(); ++index) streams_[index]->guesses = std::move(guesses[index]);
  return gain;
}

bool Scheduler::waits_for_drafts() {
  if (in_flight_.empty()) return false;
  const Step& last = in_flight_.back();
  if (last.is_draft_pass || std::ranges::any_of(last.chunks, [](const Planned& chunk) { return chunk.drafts > 0; }))
    return true;
  const double gain = choose_drafts();
  return draft_policy_.is_worth_a_wait(gain) || !choose_pass(gain).empty();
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
    if (count <= 0) continue;
    cache_.reserve_for_drafts(sequence, chunk.past, count);

    sequence.drafts.clear();
    for (const Guess& guess : std::span(sequence.guesses).first(count)) sequence.drafts.push_back(guess.token);
    chunk.drafts = sequence.drafts;
    if (chunk.draw.constraint) chunk.draw.constraint->look_ahead(chunk.drafts);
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
    if (draws[kept].token == kMaskTooLate) break;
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
  const Step& step = in_flight_.front();
  StepTime time{.streams = static_cast<int>(step.chunks.size()), .seconds = seconds, .ran_alone = step.runs_alone};
  if (seconds <= 0 || time.streams == 0) return;
  for (const Planned& chunk : step.chunks) {
    if (!chunk.is_stream) return;
    time.extra_rows += chunk.tokens - 1 + chunk.drafts;
  }
  step.is_draft_pass ? draft_policy_.observe_pass(time) : draft_policy_.observe(time);
}

}  // namespace windlass
