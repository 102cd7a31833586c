// The policy: which tokens go into the next step.
#include <algorithm>

#include "model_runner/sampler.h"
#include "scheduler/scheduler.h"

namespace windlass {

// Streams come first, then prompts as the parties take turns. The youngest yield blocks, so the oldest always advances.
const Plan& Scheduler::plan() {
  plan_.clear();
  newly_admitted_.clear();
  awaits_masks_ = false;
  if (waits_for_drafts()) return plan_;
  restart_invalid();
  for (Sequence* sequence : running_) cache_.trim(*sequence);
  const bool crowded = missing_blocks() > cache_.available();
  // Steps in flight may free blocks, and a sequence can be preempted only when none names it.
  if (!in_flight_.empty() && (crowded || owes_room())) return plan_;
  for (; missing_blocks() > cache_.available(); ++counters_.preemptions) preempt(first_to_yield());
  reserve_blocks();
  for (; in_flight_.empty() && !crowded && owes_room(); ++counters_.preemptions) preempt(first_to_yield());

  open_budget();
  if (in_flight_.empty() && plan_pass(choose_drafts())) return launch();
  for (Sequence* sequence : running_) {
    if (sequence->backlog() == 1) advance(*sequence);
  }
  // Admitting after a preemption would only preempt again.
  const auto admit_waiting = [&](int reserved_tokens) {
    while (!crowded && !budget_.spent()) {
      Sequence* next = parties_.next();
      if (next == nullptr || !admit(*next, reserved_tokens)) return;
      advance(*next);
    }
  };
  // A short prompt need not wait out a long one, which keeps half of the step.
  admit_waiting((budget_.tokens + 1) / 2);
  for (Sequence* sequence : running_) {
    if (sequence->backlog() > 1 && sequence->last_step < next_step()) advance(*sequence);
  }
  admit_waiting(0);
  if (!crowded) overtake();
  if (plan_.embeddings.empty()) add_drafts();
  return launch();
}

const Plan& Scheduler::launch() {
  if (plan_.empty()) return plan_;
  if (!plan_.is_draft_pass) last_model_step_ = next_step();
  in_flight_.push_back({std::exchange(planned_, {}), plan_.is_draft_pass, in_flight_.empty()});
  return plan_;
}

// For each running sequence to advance at all.
std::int64_t Scheduler::missing_blocks() const {
  std::int64_t blocks = 0;
  for (const Sequence* sequence : running_) {
    if (sequence->backlog() > 0) blocks += cache_.missing(*sequence, sequence->least_end());
  }
  return blocks;
}

// Snapshots take only what is left, and so preempt nobody.
void Scheduler::reserve_blocks() {
  for (Sequence* sequence : running_) {
    if (sequence->backlog() > 0) cache_.reserve(*sequence, sequence->least_end());
  }
  for (Sequence* sequence : running_) {
    if (sequence->backlog() > 0) cache_.snapshot(*sequence);
  }
}

// The youngest of a paused party, or else of the party with the most running.
Sequence& Scheduler::first_to_yield() const {
  const auto claim = [](const Sequence* sequence) {
    return std::pair(sequence->job->party->paused, sequence->job->party->running);
  };
  return **std::ranges::max_element(running_.rbegin(), running_.rend(), {}, claim);
}

// Whether the next to run lacks a slot or blocks that another party holds beyond its share.
bool Scheduler::owes_room() {
  Sequence* next = parties_.next();
  if (next == nullptr || running_.empty()) return false;
  const Party& holder = *first_to_yield().job->party;
  if (!holder.paused && holder.running < next->job->party->running + 2) return false;
  return !find_room(*next);
}

void Scheduler::preempt(Sequence& victim) {
  std::erase(running_, &victim);
  release(victim);
  victim.state = Sequence::State::waiting;
  victim.prompt_scores.clear();
  victim.guesses.clear();
  victim.passes.clear();
  victim.is_rewound = false;
  parties_.requeue(victim);
}

// A sequence resumes as after a preemption if its slot has seen a token that it must not keep, or its RoPE changes.
void Scheduler::restart_invalid() {
  for (auto index = std::ssize(running_) - 1; index >= 0; --index) {
    Sequence& sequence = *running_[index];
    if (!(sequence.lost_draw || sequence.has_outgrown_rope()) || sequence.last_step > recorded_) continue;
    sequence.lost_draw = false;
    sequence.known = static_cast<int>(sequence.tokens.size());
    preempt(sequence);
  }
}

void Scheduler::open_budget() {
  const auto streams = static_cast<int>(std::ranges::count_if(running_, [](const Sequence* sequence) {
    return sequence->backlog() > 0 && sequence->known > sequence->job->prompt_length();
  }));
  // However many streams there are, prompts get half of the step.
  const int most = options_.bounds.tokens - options_.two_way_tokens;
  const int tokens = streams > 0 ? std::min(std::max(options_.paced_tokens, 2 * streams), most) : most;
  budget_ = {.tokens = tokens,
             .logit_rows = options_.bounds.logit_rows - options_.two_way_tokens,
             .cells = tokens * options_.cells_per_token};
  planned_tokens_ = 0;
}

// The prefix that it would start from, if it can run.
std::optional<CacheManager::Match> Scheduler::find_room(Sequence& sequence) {
  if (free_slots_.empty()) return {};
  if (sequence.has_outgrown_rope()) sequence.keys.use_long_rope();
  const CacheManager::Match match = cache_.match(sequence);
  // One spare page for each running sequence keeps a newcomer from being preempted at once.
  if (match.blocks + std::ssize(running_) * cache_.blocks_per_page() > cache_.available()) return {};
  return match;
}

// If tokens are reserved, the sequence is admitted only if this step can compute all of it without them.
bool Scheduler::admit(Sequence& sequence, int reserved_tokens) {
  const std::optional<CacheManager::Match> match = find_room(sequence);
  if (!match) return false;
  const bool is_short = !sequence.scoring && sequence.known - match->tokens <= budget_.tokens - reserved_tokens;
  if ((reserved_tokens > 0 || !options_.chunks_prompts) && !is_short) return false;
  cache_.take(sequence, *match);
  cache_.reserve(sequence, sequence.least_end());
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  sequence.state = Sequence::State::running;
  running_.push_back(&sequence);
  parties_.admit(sequence);

  Job& job = *sequence.job;
  if (!job.admitted) count_admission(job, sequence.computed);
  sequence.has_stale_history = true;
  return true;
}

// Those that fit may pass a new prompt that is short of pages. Only a few do, or it might never find room.
void Scheduler::overtake() {
  constexpr int kMostOvertakings = 8;
  Sequence* const blocked = parties_.next();
  if (blocked == nullptr || blocked->job->admitted || free_slots_.empty() || budget_.spent() || find_room(*blocked))
    return;
  int& overtaken = blocked->job->overtaken;
  for (Sequence* other : parties_.behind(*blocked, kMostOvertakings - overtaken)) {
    if (budget_.spent() || !admit(*other, 0)) continue;
    advance(*other);
    ++overtaken;
  }
}

void Scheduler::count_admission(Job& job, int cached_tokens) {
  job.admitted = true;
  job.cached_tokens = cached_tokens;
  parties_.count_admitted(*job.party);
  newly_admitted_.push_back(job.id);
  counters_.prompt_tokens += job.prompt_length();
  if (options_.prefix_caching) counters_.prefix_queried_tokens += job.prompt_length();
  counters_.prefix_hit_tokens += cached_tokens;
}

// By as many tokens as the budget, its grammar, the cache and the vision tower allow.
void Scheduler::advance(Sequence& sequence) {
  if (budget_.spent()) return;
  if (std::exchange(sequence.has_stale_history, false) && is_penalised(sequence.job->request.sampling))
    plan_.histories.push_back(sequence.history());
  const bool awaits_mask = sequence.awaits_mask();
  awaits_masks_ = awaits_masks_ || awaits_mask;
  int count = std::min(sequence.backlog() - (awaits_mask ? 1 : 0), budget_.tokens);
  if (count <= 0) return;
  if (sequence.scoring) count = std::min(count, budget_.logit_rows);
  count = place_embeddings(sequence, fit_chunk(sequence, count));
  if (count == 0) return;
  cache_.reserve(sequence, sequence.computed + count);

  const Chunk& chunk = plan_.chunks.emplace_back(sequence.chunk(count));
  const bool draws = chunk.draw.params != nullptr;
  planned_.push_back({.sequence = &sequence,
                      .tokens = count,
                      .scored = static_cast<int>(chunk.scored.size()),
                      .draws = draws,
                      .pools = chunk.pooling != nullptr,
                      .is_stream = sequence.is_streaming()});
  planned_tokens_ += count;
  budget_.tokens -= count;
  budget_.logit_rows -= chunk.logit_rows();

  sequence.last_step = next_step();
  sequence.computed += count;
  sequence.is_rewound = false;
  // A step writes its keys and values before it attends, so even its own later chunks can share these pages.
  cache_.publish(sequence);
  if (draws && sequence.known++ == sequence.job->prompt_length()) fork(sequence);
}

// A chunk takes all of an image whose tokens see each other, or none. It stops short of a mask that it awaits.
int Scheduler::fit_chunk(const Sequence& sequence, int count) const {
  const std::span<const MediaSpan> images = sequence.job->two_way_images;
  const int whole = past_media(images, sequence.computed + count);
  const bool may_draw = whole < sequence.known || sequence.computed + count == whole || !sequence.awaits_mask();
  const int end = cache_.reach(sequence, may_draw ? whole : whole - 1);
  const MediaSpan* split = split_by(images, end);
  return std::max(0, (split == nullptr ? end : split->offset) - sequence.computed);
}

// Points the media tokens among the next `count` at their embeddings, and returns how many tokens precede the first
// whose embedding is not ready. A sequence holds one image at a time, so any number of them fit the cache.
int Scheduler::place_embeddings(Sequence& sequence, int count) {
  const std::vector<MediaSpan>& spans = sequence.job->request.media;
  const int begin = sequence.computed;
  const int end = begin + count;
  for (; sequence.next_span < spans.size() && spans[sequence.next_span].offset < end; ++sequence.next_span) {
    const MediaSpan& span = spans[sequence.next_span];
    const int span_end = span.end();
    if (span_end <= begin) continue;  // the prefix cache supplied it
    const int first = std::max(begin, span.offset);
    if (!embeddings_ready(sequence, span)) return first - begin;

    EmbeddingCache::Entry& entry = *sequence.embeddings;
    entry.last_step = next_step();
    plan_.embeddings.push_back(
        {.first_token = planned_tokens_ + first - begin,
         .rows = std::span(entry.rows).subspan(span.first_row + first - span.offset, std::min(end, span_end) - first)});
    if (span_end > end) break;
    const bool last_tile = span.first_row + span.grid.tokens() == std::ssize(entry.rows);
    if (last_tile) embeddings_.release(*std::exchange(sequence.embeddings, nullptr));
  }
  return count;
}

bool Scheduler::embeddings_ready(Sequence& sequence, const MediaSpan& span) {
  if (sequence.embeddings == nullptr && budget_.may_acquire_embeddings) {
    sequence.embeddings = embeddings_.acquire(span.media, recorded_);
    budget_.may_acquire_embeddings = sequence.embeddings != nullptr;
  }
  if (sequence.embeddings == nullptr) return false;
  if (!sequence.embeddings->ready) embeddings_.encode(plan_, next_step(), budget_.cells);
  return sequence.embeddings->ready;
}

}  // namespace windlass
