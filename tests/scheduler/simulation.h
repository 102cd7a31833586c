// A scheduler on a simulated device, whose "model" hashes all that a real one would read. So a wrong page, state,
// embedding row, position or history changes the tokens.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "scheduler/scheduler.h"

namespace windlass::test {

inline constexpr int kSimulatedVocabulary = 50;

// `tiles` grids of `height` x `width` cells, each a batch of its own.
std::shared_ptr<const Media> simulated_image(int identity, int height, int width, int tiles = 1);
// Appends each of its grids to the prompt, followed by one text token.
void append_image(Request& request, const std::shared_ptr<const Media>& image);

struct Reply {
  std::vector<TokenId> tokens;
  std::vector<float> prompt_logprobs;
  std::optional<FinishReason> finish;
  int cached_tokens = 0;
  std::string error;
};

class Simulation {
 public:
  Simulation(const SchedulerOptions& options, int depth);

  RequestId add(const Request& request) { return add_party({request}); }
  // Returns the first one's id.
  RequestId add_party(const std::vector<Request>& requests);
  void pause(RequestId first, bool paused);
  // One turn of the engine's loop. Checks the plan against the bounds.
  void step();
  void run();

  const Reply& reply(RequestId id, int choice = 0) { return replies_[{id, choice}]; }
  // What the choice gets if nothing is shared, cut up or cancelled.
  Reply expected(const Request& request, int choice) const;

  Scheduler scheduler;
  std::int64_t computed_tokens = 0;
  int last_step_tokens = 0;
  BlockId highest_block = 0;
  std::int64_t draft_passes = 0;
  std::int64_t queued_steps = 0;  // behind another
  // The steps in flight are lost.
  void fail_steps();

 private:
  struct Step {
    std::vector<SampleResult> results;
    std::map<int, const SequencePositions*> slots;
  };

  void execute(const Plan& plan);
  void guess(const Plan& pass);
  void check_drafter_inputs(const Chunk& chunk, std::span<const TokenId> right_tokens);
  void encode(const VisionSlice& slice);
  void forward(const Plan& plan);
  void take_events();
  void write_page(const Chunk& chunk, std::size_t group, int index, std::uint64_t key);
  void advance_state(const Chunk& chunk, std::size_t group, std::span<const std::uint64_t> keys);
  std::size_t cell(const Chunk& chunk, std::size_t group, int index, int part) const;
  std::uint64_t read_context(const Chunk& chunk, int tokens) const;
  std::uint64_t expected_context(std::span<const std::uint64_t> keys) const;

  SchedulerOptions options_;
  int depth_;
  RequestId last_id_ = 0;
  std::set<RequestId> paused_;
  std::map<std::pair<RequestId, int>, Reply> replies_;

  std::vector<std::uint64_t> cache_;
  std::map<std::tuple<int, std::size_t, int>, std::uint64_t> states_;  // the step's, by slot, group and length
  std::set<BlockId> states_written_;                                   // in the step
  std::vector<std::uint64_t> embeddings_;
  std::vector<TokenId> last_tokens_;
  std::vector<std::uint64_t> histories_;
  const VisionBatch* tower_batch_ = nullptr;
  int tower_stage_ = 0;
  std::deque<Step> in_flight_;

  std::map<std::uint64_t, Request> requests_;                   // by seed, for a drafter to be told the replies
  std::vector<std::pair<const HeldBlocks*, int>> hidden_rows_;  // of the last step: the sequence and the token
  std::map<std::pair<std::uint64_t, int>, std::vector<TokenId>> right_tokens_;  // by seed and choice
  int passes_since_step_ = 0;
};

}  // namespace windlass::test
