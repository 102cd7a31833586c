// Random workloads on random schedulers: bounds hold, blocks are conserved, and every choice gets the right tokens.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/scheduler/scripted_drafter.h"
#include "tests/scheduler/simulation.h"

namespace windlass::test {
namespace {

constexpr int kContext = 96;
constexpr int kLargestGrid = 6;
constexpr int kLargestImage = 3 * kLargestGrid;

// Allows any token, but now and then has no mask in time, or for some steps.
class Tardy final : public TokenConstraint {
 public:
  explicit Tardy(int seed) : random_(seed) {}

  void advance(TokenId /*token*/) override { is_slow_ = is_slow_ && random_() % 4 != 0; }
  bool is_slow() const override { return is_slow_; }
  bool has_mask() const override { return ++looks_ % 7 > 4; }
  bool wait_for_mask(std::chrono::steady_clock::time_point /*deadline*/) override {
    return is_slow_ || !(is_slow_ = random_() % 16 == 0);
  }
  std::span<const std::uint32_t> mask() override { return {}; }
  std::span<const std::uint32_t> mask_after(int /*guesses*/,
                                            std::chrono::steady_clock::time_point /*deadline*/) override {
    return std::span(&word_, random_() % 8 == 0 ? 0 : 1);
  }

 private:
  std::uint32_t word_ = ~0U;
  std::minstd_rand random_;
  bool is_slow_ = false;
  mutable int looks_ = 0;
};

class Workload {
 public:
  explicit Workload(int seed) : random_(seed) {}

  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool one_in(int odds) { return between(1, odds) == 1; }

  SchedulerOptions options() {
    SchedulerOptions options{.cache = {.page_size = 1 << between(0, 4)}};
    const int tokens = between(1, 40);
    const int sequences = std::min(tokens, between(1, 8));
    options.bounds = {tokens, sequences, between(sequences, tokens), kContext, kLargestImage * between(1, 3)};
    options.paced_tokens = between(1, tokens);
    options.cache.blocks = kContext / options.cache.page_size * between(2, 5) / 2;
    options.cache.idle_blocks = between(0, static_cast<int>(options.cache.blocks));
    options.prefix_caching = !one_in(4);
    options.position_axes = one_in(2) ? 1 : 3;
    options.tower.stages = between(1, 4);
    options.cells_per_token = one_in(2) ? 0.1 : 4;
    return options;
  }

  // Of a model with any kinds of group, which may also change its RoPE or keep images whole.
  SchedulerOptions hybrid_options() {
    SchedulerOptions hybrid = options();
    CacheOptions& cache = hybrid.cache;
    cache.groups.resize(between(1, 3));
    for (CacheGroup& group : cache.groups) {
      const int kind = between(0, 2);
      group = {.window = kind == 1 ? between(1, 40) : 0, .is_state = kind == 2, .blocks = between(1, 3)};
    }
    if (one_in(3)) hybrid.long_rope_from = between(10, 70);
    if (one_in(3)) hybrid.two_way_tokens = kLargestGrid;
    hybrid.bounds.tokens += hybrid.two_way_tokens;
    hybrid.bounds.logit_rows += hybrid.two_way_tokens;
    cache.blocks = cache.least_blocks(kContext, hybrid.bounds.tokens) * between(2, 5) / 2;
    cache.idle_blocks = between(0, static_cast<int>(cache.blocks));
    return hybrid;
  }

  // With guesses that are right, wrong, or right in part.
  SchedulerOptions speculating_options() {
    SchedulerOptions speculating = hybrid_options();
    const auto oracle = std::make_shared<Simulation>(speculating, 1);
    const double right_share = std::array{1.0, 0.8, 0.5, 0.0}[between(0, 3)];
    speculating.bounds.draft_rows = between(1, kMostDrafts);
    speculating.draft_costs.row = 0.01;
    speculating.speculation.most_drafts = between(1, 20);
    speculating.speculation.make_drafter = [=](const Request& request, int choice) {
      return std::make_unique<ScriptedDrafter>(request, oracle->expected(request, choice).tokens, right_share);
    };
    return speculating;
  }

  // The same, and the model has an MTP head or a draft model.
  SchedulerOptions passing_options() {
    SchedulerOptions passing = hybrid_options();
    CacheOptions& cache = passing.cache;
    const bool is_head = one_in(2);
    const auto group = static_cast<int>(cache.groups.size());
    cache.groups.push_back({.blocks = between(1, 2), .of_draft_model = !is_head});
    cache.blocks = cache.least_blocks(kContext, passing.bounds.tokens) * between(2, 5) / 2;
    passing.drafter = DrafterInfo{.is_head = is_head, .max_positions = between(40, 200), .first_group = group};
    passing.bounds.draft_rows = between(1, kMostDrafts);
    passing.speculation.most_drafts = between(1, 5);
    if (one_in(2)) passing.draft_costs = {.row = 0.02, .pass = 0.1};
    if (one_in(2))
      passing.speculation.make_drafter = [](const Request& request, int) { return make_ngram_drafter(request); };
    return passing;
  }

  // Prompts are made of a few recurring pieces, so that they share prefixes.
  Request request() {
    Request request{.choices = one_in(4) ? between(2, 5) : 1, .max_tokens = between(1, 60)};
    for (int piece = between(1, 4); piece > 0; --piece) {
      if (one_in(3)) {
        append_image(request, simulated_image(between(0, 2), between(1, 2), 3, between(1, 3)));
      } else {
        request.prompt.insert(request.prompt.end(), one_in(2) ? 17 : between(1, 20), between(1, 2));
      }
    }
    if (one_in(2)) request.stop_tokens = {between(0, 9), between(0, 9)};
    if (one_in(4)) request.min_tokens = between(1, 10);
    if (one_in(3)) request.sampling.repetition_penalty = 1.1F;
    if (one_in(6)) request.prompt_top_logprobs = 0;
    if (one_in(6)) request.cache_salt = "tenant";
    request.sampling.seed = requests_++;
    return request;
  }

 private:
  std::mt19937 random_;
  std::uint64_t requests_ = 0;
};

struct Totals {
  std::int64_t preemptions = 0;
  std::int64_t hit_tokens = 0;
  std::int64_t cut_short = 0;
  std::int64_t computed_tokens = 0;
  std::int64_t useful_tokens = 0;
  std::int64_t accepted = 0;
  std::int64_t rejected = 0;
  std::int64_t draft_passes = 0;
};

void check_reply(const Reply& reply, Reply expected, bool may_be_cut_short, Totals& totals) {
  ASSERT_TRUE(reply.finish);
  if (reply.finish == FinishReason::cancelled || reply.finish == FinishReason::error) {
    ASSERT_TRUE(may_be_cut_short);
    ASSERT_LT(reply.tokens.size(), expected.tokens.size());
    ++totals.cut_short;
    expected.tokens.resize(reply.tokens.size());
    expected.finish = reply.finish;
    if (reply.tokens.empty()) expected.prompt_logprobs.clear();
  }
  EXPECT_EQ(reply.tokens, expected.tokens);
  EXPECT_EQ(reply.finish, expected.finish);
  EXPECT_EQ(reply.prompt_logprobs, expected.prompt_logprobs);
}

// In a `mixed` one, requests also come in parties, are paused, and have late masks.
void run_workload(int seed, bool mixed, Totals& totals, SchedulerOptions (Workload::*options)() = &Workload::options) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  Workload workload(seed);
  Simulation simulation((workload.*options)(), workload.between(1, 2));
  const bool disturbed = workload.one_in(2);

  std::map<RequestId, Request> requests;
  while (requests.size() < 16 && !testing::Test::HasFatalFailure()) {
    std::vector<Request> party(mixed ? workload.between(1, 4) : 1);
    for (Request& request : party) {
      request = workload.request();
      if (!mixed || !workload.one_in(3)) continue;
      for (int choice = 0; choice < request.choices; ++choice) {
        request.constraints.push_back(std::make_shared<Tardy>(workload.between(1, 1000)));
      }
    }
    const RequestId id = simulation.add_party(party);
    for (const Request& request : party) requests.emplace(requests.size() + 1, request);
    for (int steps = workload.between(0, 12); steps > 0; --steps) {
      simulation.step();
      if (mixed && workload.one_in(4)) simulation.pause(workload.between(1, static_cast<int>(id)), workload.one_in(2));
      if (disturbed && workload.one_in(12)) {
        simulation.scheduler.cancel(workload.between(1, static_cast<int>(id)),
                                    workload.one_in(2) ? std::optional(workload.between(0, 1)) : std::nullopt);
      }
      if (disturbed && workload.one_in(200)) simulation.fail_steps();
    }
  }
  simulation.run();

  for (const auto& [id, request] : requests) {
    totals.useful_tokens += std::ssize(request.prompt);
    for (int choice = 0; choice < request.choices; ++choice) {
      check_reply(simulation.reply(id, choice), simulation.expected(request, choice), disturbed, totals);
      totals.useful_tokens += std::ssize(simulation.reply(id, choice).tokens);
    }
  }
  const EngineCounters counters = simulation.scheduler.counters();
  EXPECT_EQ(counters.blocks_in_use + counters.running + counters.waiting + simulation.scheduler.queued(), 0);
  totals.preemptions += counters.preemptions;
  totals.accepted += counters.accepted_tokens;
  totals.rejected += counters.draft_tokens - counters.accepted_tokens;
  totals.draft_passes += simulation.draft_passes;
  totals.hit_tokens += counters.prefix_hit_tokens;
  totals.computed_tokens += simulation.computed_tokens;
}

TEST(SchedulerProperty, EveryChoiceGetsItsOwnTokensAndNothingLeaks) {
  Totals totals;
  for (int seed = 1; seed <= 300 && !HasFailure(); ++seed) run_workload(seed, false, totals);
  EXPECT_GT(totals.preemptions, 500);
  EXPECT_GT(totals.hit_tokens, 5000);
  EXPECT_GT(totals.cut_short, 200);
  // Even in pools this small, little is computed twice.
  EXPECT_LT(totals.computed_tokens, totals.useful_tokens * 3 / 2);
}

TEST(SchedulerProperty, PartiesPausesAndLateMasksChangeNoToken) {
  Totals totals;
  for (int seed = 1; seed <= 150 && !HasFailure(); ++seed) run_workload(seed, true, totals);
  EXPECT_GT(totals.preemptions, 500);
  EXPECT_LT(totals.computed_tokens, totals.useful_tokens * 2);
}

TEST(SchedulerProperty, WindowsAndStatesChangeNoToken) {
  Totals totals;
  for (int seed = 1; seed <= 400 && !HasFailure(); ++seed)
    run_workload(seed, seed % 4 == 0, totals, &Workload::hybrid_options);
  EXPECT_GT(totals.preemptions, 500);
  EXPECT_GT(totals.hit_tokens, 5000);
  EXPECT_LT(totals.computed_tokens, totals.useful_tokens * 2);
}

TEST(SchedulerProperty, GuessesChangeNoToken) {
  Totals totals;
  for (int seed = 1; seed <= 300 && !HasFailure(); ++seed)
    run_workload(seed, seed % 4 == 0, totals, &Workload::speculating_options);
  EXPECT_GT(totals.preemptions, 300);
  EXPECT_GT(std::min(totals.accepted, totals.rejected), 5000);
}

TEST(SchedulerProperty, DraftPassesReadTheRightPagesAndChangeNoToken) {
  Totals totals;
  for (int seed = 1; seed <= 100 && !HasFailure(); ++seed)
    run_workload(seed, seed % 4 == 0, totals, &Workload::passing_options);
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.draft_passes, 3000);
  EXPECT_GT(std::min(totals.accepted, totals.rejected), 2000);
}

}  // namespace
}  // namespace windlass::test
