// The scheduler proper: requests in, plans out; results in, events out. It has no tensors, threads or clock.
//
// Its one rule is that each sequence's computed tokens catch up with its known tokens, within a step's budget. Prefill,
// chunking, decode and resuming after preemption are all that rule.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "model_runner/model.h"
#include "model_runner/plan.h"
#include "scheduler/cache_manager.h"
#include "scheduler/counters.h"
#include "scheduler/draft_policy.h"
#include "scheduler/embedding_cache.h"
#include "scheduler/parties.h"

namespace windlass {

struct SchedulerOptions {
  PlanBounds bounds;     // with no more sequences than tokens or logit rows, and a context that the pool holds
  int paced_tokens = 0;  // the smaller budget of a step that streams are waiting on
  // If images are never split, the largest. A step may exceed its budget by one, for which the bounds have room.
  int two_way_tokens = 0;
  CacheOptions cache{};
  bool prefix_caching = true;
  bool chunks_prompts = true;  // if not, the context is within a step's tokens, and there is no prefix caching
  int position_axes = 1;
  int long_rope_from = 0;  // as in ModelInfo
  TowerCosts tower{};
  double cells_per_token = 1;  // a step may also encode this many image cells for each token of its budget
  Speculation speculation{};
  std::optional<DrafterInfo> drafter{};  // the model's own
  DraftCosts draft_costs{};
};

struct Delivery {
  RequestId request = 0;
  Event event;
};

class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // The requests must have passed check_request. They are one party, and are numbered from `first`.
  void add(RequestId first, std::vector<Request> requests, int queue_places = 1);
  void add(RequestId id, Request request) { add(id, std::vector{std::move(request)}); }
  void cancel(RequestId id, std::optional<int> choice = {});
  // A paused party is given no tokens, and is the first to yield its slots and pages.
  void pause(RequestId first, bool paused);

  // The next step, valid until the next call of any method. Unless it is empty, it is now in flight. If it is, only
  // recording a step, adding or resuming a request, or the arrival of a mask can make work.
  const Plan& plan();
  // The requests that ran for the first time in that step.
  std::span<const RequestId> newly_admitted() const { return newly_admitted_; }
  // Whether it left out a sequence for want of a mask, which may have come since.
  bool awaits_masks() const { return awaits_masks_; }
  // Takes the results of the oldest step in flight: its draws, or its vectors, and its time if that is known.
  void record(std::span<const SampleResult> results, std::vector<std::vector<float>> pooled = {}, double seconds = 0);
  // The steps in flight are lost: fails the running requests, and forgets all that is cached.
  void fail_steps(const std::string& error);

  // The events since the last call.
  std::vector<Delivery> take_events() { return std::exchange(events_, {}); }

  bool idle() const { return jobs_.empty() && in_flight_.empty(); }
  // The places of the parties with a request that has never run.
  int queued() const { return parties_.places_taken(); }
  EngineCounters counters() const;

 private:
  // A chunk, as it is remembered until its results arrive.
  struct Planned {
    Sequence* sequence = nullptr;
    int tokens = 0;  // but for drafts
    int scored = 0;
    bool draws = false;
    bool pools = false;
    bool is_stream = false;
    int drafts = 0;
  };
  struct Step {
    std::vector<Planned> chunks;
    bool is_draft_pass = false;
    bool runs_alone = false;
  };
  // What the step being planned has left.
  struct Budget {
    int tokens = 0;
    int logit_rows = 0;
    double cells = 0;
    bool may_acquire_embeddings = true;  // false once an older sequence found no room, so that none overtakes it

    bool spent() const { return tokens <= 0 || logit_rows <= 0; }
  };

  // Planning, in scheduler_plan.cpp.
  std::int64_t missing_blocks() const;
  void reserve_blocks();
  Sequence& first_to_yield() const;
  bool owes_room();
  void preempt(Sequence& victim);
  void restart_invalid();
  void open_budget();
  const Plan& launch();
  std::optional<CacheManager::Match> find_room(Sequence& sequence);
  bool admit(Sequence& sequence, int reserved_tokens);
  void overtake();
  void count_admission(Job& job, int cached_tokens);
  void advance(Sequence& sequence);
  int fit_chunk(const Sequence& sequence, int count) const;
  int place_embeddings(Sequence& sequence, int count);
  bool embeddings_ready(Sequence& sequence, const MediaSpan& span);

  // The rest of a sequence's life, in scheduler.cpp.
  void add_job(RequestId id, Request request, Party& party);
  void fork(const Sequence& first);
  void record_chunks(std::span<const SampleResult> results);
  void record(const Planned& chunk, std::span<const SampleResult> results);
  void append_token(Sequence& sequence, const SampleResult& result);
  void end(Sequence& sequence, Event last);
  void fail(Job& job, const std::string& error, bool blames_request = false);
  void fail_non_finite(Job& job);
  void release(Sequence& sequence);
  void retire_ended();

  // In scheduler_drafts.cpp.
  void find_streams();
  int room_for_drafts() const;
  int most_drafts(const Sequence& stream) const;
  double choose_drafts();
  bool waits_for_drafts();
  void add_drafts();
  void record_drafts(Sequence& sequence, std::span<const SampleResult> draws);
  void time_step(double seconds);

  // In scheduler_draft_passes.cpp.
  std::optional<DraftPolicy::Prospect> prospect_of(std::size_t stream);
  std::vector<DraftPolicy::Prospect> choose_pass(double gain);
  bool plan_pass(double gain);
  void add_to_pass(Sequence& stream);
  void record_pass(std::span<const SampleResult> draws);
  void settle_passes(Sequence& sequence, int tokens_before, int first_draw_row);

  // In scheduler_pooling.cpp.
  void record_pooled(std::vector<std::vector<float>> vectors);

  StepNumber next_step() const { return recorded_ + std::ssize(in_flight_) + 1; }

  SchedulerOptions options_;
  CacheManager cache_;
  EmbeddingCache embeddings_;
  std::vector<int> free_slots_;
  DraftPolicy draft_policy_;
  PassOdds pass_odds_;

  std::unordered_map<RequestId, Job> jobs_;
  Parties parties_;
  std::vector<Sequence*> running_;  // oldest first
  std::vector<Sequence*> ended_;

  Plan plan_;
  Budget budget_;
  int planned_tokens_ = 0;
  bool awaits_masks_ = false;
  std::vector<Planned> planned_;
  std::vector<RequestId> newly_admitted_;
  std::deque<Step> in_flight_;
  StepNumber recorded_ = 0;

  std::vector<Sequence*> streams_;  // of the step being planned, if it may have drafts
  StepNumber last_model_step_ = 0;  // only draft passes have been planned since

  std::vector<Delivery> events_;
  EngineCounters counters_;
};

}  // namespace windlass
