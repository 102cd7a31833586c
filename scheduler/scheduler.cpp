// How sequences begin, take their results and end.
#include "scheduler/scheduler.h"

#include <algorithm>
#include <numeric>

#include "model_runner/sampler.h"

namespace windlass {
namespace {

constexpr const char* kNonFiniteError =
    "the model's logits are not finite (NaN or infinity), which usually means that float16 overflowed: serve it with "
    "--dtype bfloat16 or float32, or with a larger --activations-scale-factor";
constexpr const char* kConstraintError =
    "the output cannot be continued under its grammar, allowed_token_ids and bad_words";

ScoredToken scored_token(const SampleResult& result, std::optional<int> top_logprobs) {
  if (!top_logprobs) return {.token = result.token};
  return {.token = result.token,
          .logprob = result.logprob,
          .rank = result.rank,
          .top = {result.top, result.top + *top_logprobs}};
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      cache_(options.cache, options.bounds.tokens),
      embeddings_(options.bounds.embedding_rows, options.tower),
      free_slots_(options.bounds.sequences),
      draft_policy_(options.draft_costs) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Scheduler::add(RequestId first, std::vector<Request> requests, int queue_places) {
  Party& party = parties_.add(first, static_cast<int>(requests.size()), queue_places);
  for (Request& request : requests) add_job(first++, std::move(request), party);
}

void Scheduler::add_job(RequestId id, Request request, Party& party) {
  std::vector<TokenId>& stops = request.stop_tokens;
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());

  Job& job = jobs_[id];
  job.id = id;
  job.party = &party;
  job.request = std::move(request);
  job.positions = SequencePositions(options_.position_axes, job.request.media);
  job.final_length =
      job.prompt_length() + std::min(job.request.max_tokens, options_.bounds.context - job.prompt_length());
  if (job.request.pooling) job.final_length = job.prompt_length() + 1;  // the vector stands for a last token
  job.long_rope_from = options_.long_rope_from;
  if (options_.two_way_tokens > 0) job.two_way_images = job.request.media;
  job.unretired = job.request.choices;
  for (int choice = 0; choice < job.request.choices; ++choice) job.choices.push_back({.job = &job, .choice = choice});

  // With prefix caching off, choices still share the prompt's pages, under a salt that no other request has.
  job.shares_pages = options_.prefix_caching || job.request.choices > 1;
  Sequence& first = job.choices.front();
  first.start(
      PageKeys(options_.prefix_caching ? job.request.cache_salt : std::to_string(id), options_.cache.page_size));
  first.scoring = job.request.prompt_top_logprobs.has_value();
  party.waiting.push_back(&first);
}

void Scheduler::cancel(RequestId id, std::optional<int> choice) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  std::vector<Sequence>& choices = found->second.choices;
  for (Sequence& sequence : choices) {
    if (choice.value_or(sequence.choice) == sequence.choice) end(sequence, {.finish = FinishReason::cancelled});
  }
  if (choice == 0) fork(choices.front());
  retire_ended();
}

void Scheduler::pause(RequestId first, bool paused) {
  if (Party* party = parties_.find(first)) party->paused = paused;
}

// The other choices are their party's next, in order, while the first one's pages are still there to share.
void Scheduler::fork(const Sequence& first) {
  std::vector<Sequence>& choices = first.job->choices;
  std::deque<Sequence*>& waiting = first.job->party->waiting;
  for (auto sequence = choices.rbegin(); sequence != choices.rend(); ++sequence) {
    if (sequence->state != Sequence::State::unforked) continue;
    sequence->start(first.keys);
    waiting.insert(first.job->admitted ? waiting.begin() : std::ranges::find(waiting, &first) + 1, &*sequence);
  }
}

void Scheduler::record(std::span<const SampleResult> results, std::vector<std::vector<float>> pooled, double seconds) {
  record_pooled(std::move(pooled));
  time_step(seconds);
  in_flight_.front().is_draft_pass ? record_pass(results) : record_chunks(results);
  in_flight_.pop_front();
  ++recorded_;
  retire_ended();
}

void Scheduler::record_chunks(std::span<const SampleResult> results) {
  int first_token = 0;
  for (const Planned& chunk : in_flight_.front().chunks) {
    Sequence& sequence = *chunk.sequence;
    const int rows = chunk.scored + (chunk.draws ? 1 : 0);
    const auto tokens_before = static_cast<int>(sequence.tokens.size());
    // What was drawn past a stop or a lost draw is discarded.
    if (sequence.state != Sequence::State::ended && !sequence.lost_draw) record(chunk, results.first(rows));
    if (std::ssize(sequence.tokens) > tokens_before) {
      if (chunk.drafts > 0) record_drafts(sequence, results.subspan(rows, chunk.drafts));
      if (options_.drafter) settle_passes(sequence, tokens_before, first_token + chunk.tokens - 1);
    }
    results = results.subspan(rows + chunk.drafts);
    first_token += chunk.tokens + chunk.drafts;
  }
  ++counters_.steps;
}

void Scheduler::record(const Planned& chunk, std::span<const SampleResult> results) {
  Sequence& sequence = *chunk.sequence;
  Job& job = *sequence.job;
  if (std::ranges::any_of(results, &SampleResult::non_finite)) {
    fail_non_finite(job);
    return;
  }
  for (const SampleResult& result : results.first(chunk.scored)) {
    sequence.prompt_scores.push_back(scored_token(result, job.request.prompt_top_logprobs));
  }
  if (!chunk.draws) return;
  if (results.back().token == kConstraintFailed) {
    fail(job, kConstraintError, true);
  } else if (results.back().token == kMaskTooLate) {
    sequence.lost_draw = true;
  } else {
    append_token(sequence, results.back());
  }
}

void Scheduler::append_token(Sequence& sequence, const SampleResult& result) {
  const Job& job = *sequence.job;
  const Request& request = job.request;
  sequence.tokens.push_back(result.token);
  sequence.scoring = false;
  cache_.publish(sequence);
  ++counters_.generated_tokens;

  Event event{.choice = sequence.choice,
              .tokens = {scored_token(result, request.sampling.top_logprobs)},
              .prompt_tokens = std::exchange(sequence.prompt_scores, {}),
              .cached_tokens = job.cached_tokens};
  if (std::ranges::binary_search(request.stop_tokens, result.token)) {
    event.finish = FinishReason::stop;
  } else if (std::ssize(sequence.tokens) == job.final_length) {
    event.finish = FinishReason::length;
  }
  if (event.finish) {
    end(sequence, std::move(event));
    return;
  }
  if (!request.constraints.empty()) request.constraints[sequence.choice]->advance(result.token);
  events_.push_back({job.id, std::move(event)});
}

void Scheduler::fail_steps(const std::string& error) {
  for (Sequence* sequence : running_) fail(*sequence->job, error);
  recorded_ += std::ssize(in_flight_);
  in_flight_.clear();
  retire_ended();
  cache_.forget_all();
  embeddings_.invalidate();
}

void Scheduler::fail(Job& job, const std::string& error, bool blames_request) {
  for (Sequence& sequence : job.choices)
    end(sequence, {.finish = FinishReason::error, .error = error, .blames_request = blames_request});
}

void Scheduler::fail_non_finite(Job& job) {
  for (Sequence& choice : job.choices) cache_.forget(choice);
  fail(job, kNonFiniteError);
}

void Scheduler::end(Sequence& sequence, Event last) {
  if (sequence.state == Sequence::State::ended) return;
  sequence.state = Sequence::State::ended;
  ended_.push_back(&sequence);
  last.choice = sequence.choice;
  last.cached_tokens = sequence.job->cached_tokens;
  events_.push_back({sequence.job->id, std::move(last)});
}

void Scheduler::release(Sequence& sequence) {
  cache_.release(sequence);
  if (sequence.slot >= 0) free_slots_.push_back(std::exchange(sequence.slot, -1));
  if (sequence.embeddings != nullptr) embeddings_.release(*std::exchange(sequence.embeddings, nullptr));
  sequence.next_span = 0;
}

// Frees what ended sequences hold, once no step in flight names them.
void Scheduler::retire_ended() {
  plan_.clear();  // it shares ownership of media, which an idle engine must not keep
  std::erase_if(ended_, [&](Sequence* sequence) {
    if (sequence->last_step > recorded_) return false;
    Job& job = *sequence->job;
    Party& party = *job.party;
    std::erase(running_, sequence) > 0 ? void(--party.running) : void(std::erase(party.waiting, sequence));
    release(*sequence);
    if (--job.unretired > 0) return true;
    if (!job.admitted) parties_.count_admitted(party);
    parties_.count_retired(party);
    jobs_.erase(RequestId{job.id});
    return true;
  });
}

EngineCounters Scheduler::counters() const {
  EngineCounters counters = counters_;
  counters.running = std::ranges::count(running_, Sequence::State::running, &Sequence::state);
  counters.waiting = parties_.waiting();
  counters.blocks_in_use = cache_.held();
  counters.media_encoded = embeddings_.encoded();
  return counters;
}

}  // namespace windlass
