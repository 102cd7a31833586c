#include "tests/scheduler/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "model_runner/sampler.h"

namespace windlass::test {
namespace {

constexpr TokenId kPlaceholder = kSimulatedVocabulary - 1;

std::uint64_t combine(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t product = (a + 1) * 0x9e3779b97f4a7c15U + b;
  return (product ^ product >> 29) * 0xd6e8feb86659fd93U >> 7;
}

std::uint64_t embedding_of(const Media& media, int row) { return combine(DigestHash{}(media.digest), row); }

std::uint64_t key_of(std::uint64_t input, const SequencePositions& positions, int axes, int index, bool long_rope) {
  PositionIds ids(axes);
  ids.resize(1);
  positions.write(index, 1, ids, 0);
  for (int axis = 0; axis < axes; ++axis) input = combine(input, ids.axis(axis)[0]);
  return long_rope ? combine(input, 1) : input;
}

std::uint64_t history_of(std::span<const TokenId> prompt, std::span<const TokenId> generated) {
  return std::accumulate(prompt.begin(), prompt.end(), std::int64_t{0}) * 1000 +
         std::accumulate(generated.begin(), generated.end(), std::int64_t{0});
}

float score(std::uint64_t context, TokenId token) { return -static_cast<float>(combine(context, token) % 1000); }

TokenId choose(std::uint64_t context, std::uint64_t history, const Draw& draw) {
  std::uint64_t bits = combine(combine(context, is_penalised(*draw.params) ? history : 0), draw.choice);
  while (std::ranges::count(draw.banned, bits % kPlaceholder) > 0) ++bits;
  return static_cast<TokenId>(bits % kPlaceholder);
}

}  // namespace

std::shared_ptr<const Media> simulated_image(int identity, int height, int width, int tiles) {
  Media media{.placeholder = kPlaceholder};
  std::ranges::copy(std::array{identity % 256, identity / 256, height, width, tiles}, media.digest.begin());
  for (int tile = 0; tile < tiles; ++tile) {
    media.grids.push_back({.height = height, .width = width});
    std::vector<std::int32_t>& rows = media.batches.emplace_back().rows;
    for (int cell = height * width - 1; cell >= 0; --cell) rows.push_back(tile * height * width + cell);
  }
  return std::make_shared<const Media>(std::move(media));
}

void append_image(Request& request, const std::shared_ptr<const Media>& image) {
  int row = 0;
  for (const MediaGrid& grid : image->grids) {
    request.media.push_back({image, grid, row, static_cast<int>(request.prompt.size())});
    request.prompt.insert(request.prompt.end(), grid.tokens(), kPlaceholder);
    request.prompt.push_back(0);
    row += grid.tokens();
  }
}

Simulation::Simulation(const SchedulerOptions& options, int depth)
    : scheduler(options),
      options_(options),
      depth_(depth),
      cache_(options.cache.blocks * options.cache.page_size),
      embeddings_(options.bounds.embedding_rows),
      last_tokens_(options.bounds.sequences + options.bounds.draft_rows),
      histories_(last_tokens_.size()) {}

RequestId Simulation::add_party(const std::vector<Request>& requests) {
  scheduler.add(last_id_ + 1, requests);
  for (const Request& request : requests) requests_[request.sampling.seed] = request;
  return std::exchange(last_id_, last_id_ + requests.size()) + 1;
}

void Simulation::pause(RequestId first, bool paused) {
  scheduler.pause(first, paused);
  paused ? void(paused_.insert(first)) : void(paused_.erase(first));
}

void Simulation::step() {
  const Plan& plan = scheduler.plan();
  const bool empty = plan.empty();
  last_step_tokens = 0;
  if (!empty) plan.is_draft_pass ? guess(plan) : execute(plan);
  if (in_flight_.empty()) {
    ASSERT_TRUE(scheduler.idle() || !paused_.empty() || scheduler.awaits_masks()) << "the scheduler is stuck";
  }
  if (std::ssize(in_flight_) >= (empty ? 1 : depth_)) {
    scheduler.record(in_flight_.front().results);
    in_flight_.pop_front();
  }
  take_events();
}

void Simulation::run() {
  while (!paused_.empty()) pause(*paused_.begin(), false);
  for (int steps = 0; !scheduler.idle() && !testing::Test::HasFatalFailure(); ++steps) {
    ASSERT_LT(steps, 100000) << "the scheduler never finishes";
    step();
  }
  take_events();
}

void Simulation::fail_steps() {
  in_flight_.clear();
  std::ranges::fill(cache_, 0);
  std::ranges::fill(embeddings_, 0);
  scheduler.fail_steps("lost");
}

void Simulation::take_events() {
  for (const auto& [id, event] : scheduler.take_events()) {
    Reply& reply = replies_[{id, event.choice}];
    EXPECT_FALSE(reply.finish) << "an event follows the last";
    for (const ScoredToken& token : event.tokens) reply.tokens.push_back(token.token);
    for (const ScoredToken& token : event.prompt_tokens) reply.prompt_logprobs.push_back(token.logprob);
    reply.finish = event.finish;
    reply.cached_tokens = event.cached_tokens;
    reply.error = event.error;
  }
}

void Simulation::execute(const Plan& plan) {
  if (!in_flight_.empty()) ++queued_steps;
  for (const History& history : plan.histories) {
    histories_.at(history.slot) = history_of(history.prompt, history.generated) + history_of({}, history.drafts);
  }
  for (const VisionSlice& slice : plan.vision) encode(slice);
  forward(plan);

  Step step;
  for (const Chunk& chunk : plan.chunks) {
    EXPECT_TRUE(step.slots.emplace(chunk.slot, chunk.positions).second) << "two chunks have one slot";
    if (!in_flight_.empty() && in_flight_.back().slots.contains(chunk.slot)) {
      EXPECT_EQ(in_flight_.back().slots[chunk.slot], chunk.positions) << "a slot was released while in flight";
    }
    int tokens = chunk.past;
    for (const TokenId token : chunk.scored) {
      step.results.push_back({.token = token, .logprob = score(read_context(chunk, ++tokens), token)});
    }
    if (chunk.draw.params == nullptr) continue;
    for (int row = 0; row <= std::ssize(chunk.drafts); ++row) {
      const int slot = row == 0 ? chunk.slot : chunk.first_spare_slot + row - 1;
      const int seen = chunk.past + chunk.count - static_cast<int>(chunk.drafts.size()) + row;
      const TokenId token = choose(read_context(chunk, seen), histories_.at(slot), chunk.draw);
      histories_[slot] += token;
      last_tokens_[slot] = token;
      TokenConstraint* constraint = chunk.draw.constraint.get();
      const bool is_late = constraint != nullptr &&
                           (row == 0 ? !constraint->wait_for_mask({}) : constraint->mask_after(row, {}).empty());
      step.results.push_back({.token = is_late ? kMaskTooLate : token});
    }
  }
  EXPECT_LE(std::ssize(step.results), options_.bounds.logit_rows);
  in_flight_.push_back(std::move(step));
}

// Three guesses in four are right.
void Simulation::guess(const Plan& pass) {
  EXPECT_TRUE(in_flight_.empty());
  EXPECT_LE(std::ssize(pass.chunks), std::min(options_.bounds.draft_rows, options_.bounds.sequences));
  Step step;
  int tokens = 0;
  for (const Chunk& chunk : pass.chunks) {
    tokens += chunk.count;
    for (int index = 0; index < chunk.count && !options_.drafter->is_head; ++index)
      write_page(chunk, options_.drafter->first_group, chunk.past + index, chunk.tokens[index]);
    if (chunk.draw.params == nullptr) continue;
    const Request& request = requests_.at(chunk.draw.params->seed);
    std::vector<TokenId>& right = right_tokens_[{request.sampling.seed, chunk.draw.choice}];
    if (right.empty()) {
      right = request.prompt;
      std::ranges::copy(expected(request, chunk.draw.choice).tokens, std::back_inserter(right));
    }
    check_drafter_inputs(chunk, right);
    const std::size_t place = chunk.past + chunk.count + (options_.drafter->is_head ? 1 : 0);
    const bool is_right = place < right.size() && combine(draft_passes, place) % 4 != 0;
    step.results.push_back({.token = is_right ? right[place] : kPlaceholder});
  }
  EXPECT_LE(tokens, options_.bounds.tokens);
  ++draft_passes;
  ++passes_since_step_;
  in_flight_.push_back(std::move(step));
}

void Simulation::check_drafter_inputs(const Chunk& chunk, std::span<const TokenId> right_tokens) {
  const std::size_t group = options_.drafter->first_group;
  const int before_guesses = chunk.past + chunk.count - passes_since_step_;
  if (options_.drafter->is_head) {
    EXPECT_EQ(hidden_rows_.at(chunk.hidden_row), std::pair(chunk.cache.data(), before_guesses - 1));
    EXPECT_LT(cell(chunk, group, chunk.past, 0), cache_.size());
    return;
  }
  for (int index = 0; index < before_guesses; ++index)
    ASSERT_EQ(cache_.at(cell(chunk, group, index, 0)), right_tokens[index] + 100 * group) << "a draft model's page";
}

void Simulation::encode(const VisionSlice& slice) {
  if (slice.first_stage > 0) {
    EXPECT_EQ(slice.batch, tower_batch_);
    EXPECT_EQ(slice.first_stage, tower_stage_);
  }
  EXPECT_GT(slice.end_stage, slice.first_stage);
  tower_batch_ = slice.batch;
  tower_stage_ = slice.end_stage;
  if (slice.end_stage != options_.tower.stages) return;
  for (const std::int32_t row : slice.batch->rows) embeddings_.at(slice.rows[row]) = embedding_of(*slice.media, row);
}

void Simulation::forward(const Plan& plan) {
  std::vector<std::uint64_t> inputs;
  for (const Chunk& chunk : plan.chunks) {
    if (chunk.tokens.empty()) inputs.push_back(last_tokens_.at(chunk.slot));
    inputs.insert(inputs.end(), chunk.tokens.begin(), chunk.tokens.end());
    inputs.insert(inputs.end(), chunk.drafts.begin(), chunk.drafts.end());
  }
  for (const EmbeddingRun& run : plan.embeddings) {
    for (std::size_t i = 0; i < run.rows.size(); ++i) inputs.at(run.first_token + i) = embeddings_.at(run.rows[i]);
  }
  states_.clear();
  states_written_.clear();
  hidden_rows_.clear();
  passes_since_step_ = 0;
  for (const Chunk& chunk : plan.chunks) {
    const int end = chunk.past + chunk.count;
    EXPECT_LE(end, options_.bounds.context);
    EXPECT_EQ(split_by(chunk.two_way_images, end), nullptr);
    std::vector<std::uint64_t> keys;
    for (int index = chunk.past; index < end; ++index) {
      hidden_rows_.emplace_back(chunk.cache.data(), index);
      keys.push_back(
          key_of(inputs.at(last_step_tokens++), *chunk.positions, options_.position_axes, index, chunk.long_rope));
    }
    for (std::size_t group = 0; group < options_.cache.groups.size(); ++group) {
      if (options_.cache.groups[group].is_state) {
        advance_state(chunk, group, keys);
      } else if (!options_.cache.groups[group].of_draft_model) {
        for (int index = chunk.past; index < end; ++index) write_page(chunk, group, index, keys[index - chunk.past]);
      }
    }
  }
  EXPECT_LE(last_step_tokens, options_.bounds.tokens);
  computed_tokens += last_step_tokens;
}

std::size_t Simulation::cell(const Chunk& chunk, std::size_t group, int index, int part) const {
  const int size = options_.cache.page_size;
  const HeldBlocks& held = chunk.cache[group];
  return held.blocks.at((index / size - held.first_page) * options_.cache.groups[group].blocks + part) * size +
         index % size;
}

void Simulation::write_page(const Chunk& chunk, std::size_t group, int index, std::uint64_t key) {
  for (int part = 0; part < options_.cache.groups[group].blocks; ++part) {
    const std::size_t at = cell(chunk, group, index, part);
    highest_block = std::max(highest_block, static_cast<BlockId>(at / options_.cache.page_size));
    cache_.at(at) = key + 100 * group + part;
  }
}

// A state is in every cell of its blocks.
void Simulation::advance_state(const Chunk& chunk, std::size_t group, std::span<const std::uint64_t> keys) {
  const int size = options_.cache.page_size;
  const auto cells = [&](BlockId block) { return std::span(cache_).subspan(std::size_t{1} * block * size, size); };
  const HeldBlocks& held = chunk.cache[group];
  const std::vector<BlockId>& source = held.snapshot.empty() ? held.blocks : held.snapshot;
  std::uint64_t state = chunk.past == 0 ? 0 : cells(source.at(0)).front();
  for (const BlockId block : source) {
    EXPECT_FALSE(states_written_.contains(block)) << "a state is read in the step that writes it";
    EXPECT_TRUE(chunk.past == 0 || std::ranges::count(cells(block), state) == size) << "a state was overwritten";
  }
  int length = chunk.past;
  for (const std::uint64_t key : keys) states_[{chunk.slot, group, ++length}] = state = combine(state, key);
  EXPECT_EQ(std::ssize(held.blocks), options_.cache.groups[group].blocks);
  for (const BlockId block : held.blocks) {
    states_written_.insert(block);
    std::ranges::fill(cells(block), state);
  }
}

std::uint64_t Simulation::read_context(const Chunk& chunk, int tokens) const {
  std::uint64_t context = 0;
  for (std::size_t group = 0; group < options_.cache.groups.size(); ++group) {
    const CacheGroup& kind = options_.cache.groups[group];
    if (kind.of_draft_model) continue;
    if (kind.is_state) {
      context = combine(context, states_.at({chunk.slot, group, tokens}));
      continue;
    }
    for (int index = kind.first_page_seen(tokens - 1, 1); index < tokens; ++index) {
      for (int part = 0; part < kind.blocks; ++part)
        context = combine(context, cache_[cell(chunk, group, index, part)]);
    }
  }
  return context;
}

std::uint64_t Simulation::expected_context(std::span<const std::uint64_t> keys) const {
  std::uint64_t context = 0;
  for (std::size_t group = 0; group < options_.cache.groups.size(); ++group) {
    const CacheGroup& kind = options_.cache.groups[group];
    if (kind.of_draft_model) continue;
    if (kind.is_state) {
      context = combine(context, std::accumulate(keys.begin(), keys.end(), std::uint64_t{0}, combine));
      continue;
    }
    for (const std::uint64_t key :
         kind.window > 0 ? keys.last(std::min<std::size_t>(kind.window, keys.size())) : keys) {
      for (int part = 0; part < kind.blocks; ++part) context = combine(context, key + 100 * group + part);
    }
  }
  return context;
}

Reply Simulation::expected(const Request& request, int choice) const {
  const SequencePositions positions(options_.position_axes, request.media);
  std::vector<std::uint64_t> inputs(request.prompt.begin(), request.prompt.end());
  for (const MediaSpan& span : request.media) {
    for (int cell = 0; cell < span.grid.tokens(); ++cell) {
      inputs[span.offset + cell] = embedding_of(*span.media, span.first_row + cell);
    }
  }
  Reply reply;
  std::vector<std::uint64_t> keys;
  bool long_rope = false;
  while (!reply.finish) {
    const bool is_long = options_.long_rope_from > 0 && std::ssize(inputs) > options_.long_rope_from;
    if (std::exchange(long_rope, is_long) != is_long) keys.clear();
    for (auto index = static_cast<int>(keys.size()); index < std::ssize(inputs); ++index) {
      keys.push_back(key_of(inputs[index], positions, options_.position_axes, index, long_rope));
    }
    const bool scores = request.prompt_top_logprobs && choice == 0 && reply.tokens.empty();
    for (std::size_t index = 1; scores && index < keys.size(); ++index) {
      reply.prompt_logprobs.push_back(score(expected_context(std::span(keys).first(index)), request.prompt[index]));
    }
    const std::uint64_t context = expected_context(keys);
    Draw draw{.params = &request.sampling, .choice = choice};
    if (std::ssize(reply.tokens) < request.min_tokens) draw.banned = request.stop_tokens;
    const TokenId token = choose(context, history_of(request.prompt, reply.tokens), draw);
    reply.tokens.push_back(token);
    inputs.push_back(token);
    if (std::ranges::count(request.stop_tokens, token) > 0) {
      reply.finish = FinishReason::stop;
    } else if (std::ssize(reply.tokens) == request.max_tokens || std::ssize(inputs) == options_.bounds.context) {
      reply.finish = FinishReason::length;
    }
  }
  return reply;
}

}  // namespace windlass::test
