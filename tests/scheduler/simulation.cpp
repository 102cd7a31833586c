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

std::uint64_t key_of(std::uint64_t input, const SequencePositions& positions, int axes, int index) {
  PositionIds ids(axes);
  ids.resize(1);
  positions.write(index, 1, ids, 0);
  for (int axis = 0; axis < axes; ++axis) input = combine(input, ids.axis(axis)[0]);
  return input;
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
      cache_(options.pages * options.page_size),
      embeddings_(options.bounds.embedding_rows),
      last_tokens_(options.bounds.sequences),
      histories_(options.bounds.sequences) {}

RequestId Simulation::add_party(const std::vector<Request>& requests) {
  scheduler.add(last_id_ + 1, requests);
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
  if (!empty) execute(plan);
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
  for (const History& history : plan.histories) {
    histories_.at(history.slot) = history_of(history.prompt, history.generated);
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
    const TokenId token = choose(read_context(chunk, chunk.past + chunk.count), histories_.at(chunk.slot), chunk.draw);
    histories_[chunk.slot] += token;
    last_tokens_[chunk.slot] = token;
    const bool is_late = chunk.draw.constraint && !chunk.draw.constraint->wait_for_mask({});
    step.results.push_back({.token = is_late ? kMaskTooLate : token});
  }
  EXPECT_LE(std::ssize(step.results), options_.bounds.logit_rows);
  in_flight_.push_back(std::move(step));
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
  }
  for (const EmbeddingRun& run : plan.embeddings) {
    for (std::size_t i = 0; i < run.rows.size(); ++i) inputs.at(run.first_token + i) = embeddings_.at(run.rows[i]);
  }
  for (const Chunk& chunk : plan.chunks) {
    EXPECT_LE(chunk.past + chunk.count, options_.bounds.context);
    for (int index = chunk.past; index < chunk.past + chunk.count; ++index) {
      const PageId page = chunk.pages[index / options_.page_size];
      highest_page = std::max(highest_page, page);
      cache_.at(page * options_.page_size + index % options_.page_size) =
          key_of(inputs.at(last_step_tokens++), *chunk.positions, options_.position_axes, index);
    }
  }
  EXPECT_LE(last_step_tokens, options_.bounds.tokens);
  computed_tokens += last_step_tokens;
}

std::uint64_t Simulation::read_context(const Chunk& chunk, int tokens) const {
  std::uint64_t context = 0;
  for (int index = 0; index < tokens; ++index) {
    const int size = options_.page_size;
    context = combine(context, cache_[chunk.pages[index / size] * size + index % size]);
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
  std::uint64_t context = 0;
  for (int index = 0; !reply.finish; ++index) {
    context = combine(context, key_of(inputs[index], positions, options_.position_axes, index));
    if (index + 1 < std::ssize(request.prompt)) {
      if (request.prompt_top_logprobs && choice == 0) {
        reply.prompt_logprobs.push_back(score(context, request.prompt[index + 1]));
      }
      continue;
    }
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
