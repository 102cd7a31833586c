#include "server/bench/step_bench.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "graph/build.h"
#include "model_runner/model_size.h"
#include "model_runner/routing_census.h"
#include "model_runner/runner.h"
#include "scheduler/sizing.h"
#include "server/bench/picture.h"
#include "server/bench/statistics.h"

namespace windlass {
namespace {

using Pictures = std::vector<std::shared_ptr<const Media>>;

int largest(const std::vector<int>& values) { return values.empty() ? 0 : std::ranges::max(values); }

Pictures random_pictures(const Model& model, const std::vector<std::string>& sizes) {
  if (!sizes.empty() && !model.processor()) throw std::runtime_error("--image: this model takes no images");
  Pictures pictures;
  for (const std::string& size : sizes) {
    pictures.push_back(model.processor()->process(random_picture(parse_picture_size(size), 0)));
  }
  return pictures;
}

// Stands in for prefilling the contexts. Untouched host pages would all be one page of zeros, and zeros draw less
// power. The layers of one page table cover a block, and their values serve any other as well.
void fill_cache(Backend& backend, const CachePlan& cache, const CacheGroup& group, std::int64_t blocks) {
  constexpr std::int64_t kTokensPerRun = 1024;
  std::vector<int> layers;
  for (int layer = 0; layer < std::ssize(cache.tables); ++layer) {
    if (cache.tables[layer] == group.first_table && cache.layout.layers[layer].pages_per_block > 0)
      layers.push_back(layer);
  }
  const PageShape& shape = cache.layout.layer(layers.front()).page;
  const std::int64_t width = shape.kv_heads * shape.head_size;
  const Value x = input("x", {DType::f32, {Symbol::tokens, width}});
  const Value slots = input(port::kSlots, {DType::i32, {Symbol::tokens}});
  std::vector<Output> writes;
  for (const int layer : layers) {
    for (const CachePart part : {CachePart::keys, CachePart::values}) {
      writes.push_back({std::to_string(writes.size()), cache_write({layer, part}, x, slots), Output::Kind::effect});
    }
  }
  Extents extents;
  extents[Symbol::tokens] = kTokensPerRun;
  const auto program = backend.compile(Graph("fill_cache", std::move(writes)), extents);

  std::minstd_rand random;
  std::vector<float> values(kTokensPerRun * width);
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  const int page_size = backend.device().page_size;
  for (std::int64_t first = 0; first < blocks * page_size; first += kTokensPerRun) {
    std::vector<std::int32_t> targets(std::min(kTokensPerRun, blocks * page_size - first));
    std::iota(targets.begin(), targets.end(), first);
    for (std::int32_t& slot : targets) slot += slot / page_size * (group.pages_per_block - 1) * page_size;
    const std::array<NamedBytes, 2> inputs{
        {{"x", std::as_bytes(std::span(values).first(targets.size() * width))}, {port::kSlots, bytes_of(targets)}}};
    extents[Symbol::tokens] = std::ssize(targets);
    program->enqueue({.extents = extents, .inputs = inputs});
    backend.finish();
  }
}

// The keys that a sequence's tokens from `first` to `end` see, in all.
double keys_seen(int window, int first, int end) {
  double keys = 0;
  for (int token = first; token < end; ++token) keys += window > 0 ? std::min(token + 1, window) : token + 1;
  return keys;
}

class StepBench {
 public:
  StepBench(const Model& model, Backend& backend, EngineOptions engine, const StepOptions& options,
            const Pictures& pictures)
      : model_(model), info_(model.info()), size_(measure(model, backend)), backend_(backend), options_(options) {
    const int batch = largest(options.decode_batches);
    const int drafts = largest(options.drafts);
    const int decoded = batch > 0 ? largest(options.contexts) + options.decode_steps + drafts : 0;
    const int prefilled = largest(options.prefill_lengths);
    int context = std::max({decoded, prefilled, 2});
    for (const auto& picture : pictures) context = std::max(context, picture->tokens());

    engine.max_num_seqs = std::max({engine.max_num_seqs.value_or(1), batch, largest(options.prefill_batches)});
    engine.max_model_len = std::min(context, info_.max_positions);
    SchedulerOptions sizes = size_steps(info_, size_, backend, engine);
    if (sizes.bounds.sequences < *engine.max_num_seqs) {
      throw std::runtime_error("--max-num-batched-tokens is smaller than the batch");
    }
    running_ = {.bounds = sizes.bounds, .passes = engine.passes};
    PlanBounds& bounds = running_.bounds;
    bounds.context = context;
    bounds.draft_rows = batch * drafts;
    bounds.tokens = std::max(bounds.tokens, batch + bounds.draft_rows);
    bounds.logit_rows = std::max(bounds.logit_rows, batch + bounds.draft_rows);
    step_tokens_ = limits_of(sizes).max_num_batched_tokens;
    runner_.emplace(model, backend, running_);

    decode_blocks_ = batch * blocks_for(decoded, 1 + drafts);
    allocate(std::max(
        {decode_blocks_, largest(options.prefill_batches) * blocks_for(prefilled, step_tokens_), blocks_for(1, 1)}));
    counting_.resize(running_.bounds.embedding_rows);
    std::iota(counting_.begin(), counting_.end(), 0);
    std::minstd_rand random;
    tokens_.resize(std::max(std::int64_t{batch} * options.decode_steps * (1 + drafts),
                            std::int64_t{largest(options.prefill_batches)} * prefilled));
    std::ranges::generate(tokens_, [&] { return static_cast<TokenId>(random() % info_.vocabulary); });
  }

  int experts() const { return size_.experts; }

  void fill_contexts() {
    for (const CacheGroup& group : info_.cache.groups) {
      if (!group.is_state && decode_blocks_ > 0) fill_cache(backend_, info_.cache, group, decode_blocks_);
    }
  }

  // Sequences are fed random tokens, not their own draws, which can fall into one loop and so choose the same experts.
  // No draft is kept, so each step moves on by one token.
  StepResult decode(int batch, int context, int drafts) {
    const int end = context + options_.decode_steps;
    place_sequences(batch, end + drafts, 1 + drafts);
    std::vector<Plan> plans(options_.decode_steps);
    for (int step = 0; step < options_.decode_steps; ++step) {
      for (int slot = 0; slot < batch; ++slot) {
        Chunk& next = plans[step].chunks.emplace_back(chunk(slot, context + step, 1 + drafts));
        next.draw = {.params = &options_.sampling, .choice = slot};
        const auto tokens = std::span(tokens_).subspan((std::int64_t{step} * batch + slot) * next.count, next.count);
        next.tokens = tokens.first(1);
        next.drafts = tokens.last(drafts);
        next.first_spare_slot = running_.bounds.sequences + slot * drafts;
      }
    }
    double cached_bytes = 0;
    for (const CacheGroup& group : info_.cache.groups) {
      // A state is read and written.
      cached_bytes +=
          group.bytes * (group.is_state ? 2 : keys_seen(group.window, context, end) / options_.decode_steps);
    }
    return time(
        plans, {.kind = "decode",
                .batch = batch,
                .length = context,
                .drafts = drafts,
                .tokens = static_cast<double>(batch),
                .bytes = size_.step_bytes + batch * cached_bytes,
                .flops = batch * (1 + drafts) * text_flops(context, end, options_.decode_steps) / options_.decode_steps,
                .steps = options_.decode_steps});
  }

  // Packs the prompts into steps as the scheduler would.
  StepResult prefill(int batch, int length) {
    place_sequences(batch, length, step_tokens_);
    std::vector<Plan> plans;
    int room = 0;
    for (int slot = 0; slot < batch; ++slot) {
      for (int past = 0; past < length;) {
        if (room == 0) {
          plans.emplace_back();
          room = step_tokens_;
        }
        Chunk& next = plans.back().chunks.emplace_back(chunk(slot, past, std::min(room, length - past)));
        next.tokens = std::span(tokens_).subspan(std::int64_t{slot} * length + past, next.count);
        past += next.count;
        room -= next.count;
        if (past == length) next.draw = {.params = &options_.sampling, .choice = slot};
      }
    }
    const double tokens = 1.0 * batch * length;
    return time(plans, {.kind = "prefill",
                        .batch = batch,
                        .length = length,
                        .tokens = tokens,
                        .bytes = static_cast<double>(size_.step_bytes * plans.size()),
                        .flops = batch * text_flops(0, length, 1)});
  }

  StepResult vision(const std::shared_ptr<const Media>& media, const std::string& name) {
    std::vector<Plan> plans(1);
    for (const VisionBatch& batch : media->batches) {
      plans[0].vision.push_back({media, &batch, counting_, 0, runner_->vision_stages()});
    }
    const double cells = media->tokens();
    return time(plans, {.kind = "vision",
                        .length = media->tokens(),
                        .image = name,
                        .tokens = cells,
                        .bytes = static_cast<double>(info_.vision->parameters * size_of(info_.weight_type)),
                        .flops = 2 * cells * size_.cell_products});
  }

 private:
  std::int64_t blocks_for(int tokens, int step_tokens) const {
    return peak_blocks(info_.cache.groups, tokens, step_tokens, backend_.device().page_size);
  }

  void place_sequences(int batch, int tokens, int step_tokens) {
    sequences_.clear();
    for (int slot = 0; slot < batch; ++slot) {
      sequences_.push_back(consecutive_blocks(info_.cache.groups, tokens, step_tokens, backend_.device().page_size,
                                              static_cast<BlockId>(slot * blocks_for(tokens, step_tokens))));
    }
  }

  void allocate(std::int64_t blocks) {
    const std::size_t bytes = blocks * info_.cache.block_bytes;
    const MemoryInfo memory = backend_.memory();
    if (memory.used + bytes > memory.total) {
      throw std::runtime_error("these sizes need " + format_bytes(bytes) + " of KV cache beside " +
                               format_bytes(memory.used) + " for the model, but " + backend_.device().name + " has " +
                               format_bytes(memory.total));
    }
    backend_.allocate_cache(info_.cache.layout, blocks);
    runner_->restart();
  }

  Chunk chunk(int slot, int past, int count) const {
    return {.slot = slot, .past = past, .count = count, .cache = sequences_[slot], .positions = &positions_};
  }

  // Of one sequence's tokens from `first` to `end`.
  double text_flops(int first, int end, double logit_rows) const {
    double products = 1.0 * (end - first) * size_.token_products + logit_rows * size_.logit_row_products;
    for (const auto& [window, each] : size_.attention_products) products += each * keys_seen(window, first, end);
    return 2 * products;
  }

  void run(const std::vector<Plan>& plans) {
    for (const Plan& plan : plans) {
      runner_->submit(plan);
      if (runner_->in_flight() == runner_->depth()) collect();
    }
    while (runner_->in_flight() > 0) collect();
  }

  void collect() {
    if (std::ranges::any_of(runner_->collect(), &SampleResult::non_finite)) {
      throw std::runtime_error("the logits are not finite, so the time would mean nothing");
    }
  }

  void add_experts_reached(const std::vector<Plan>& plans, StepResult& result) {
    const std::vector<double> layers = count_experts_reached(model_, backend_, running_, plans);
    if (layers.empty()) return;
    const double mean = std::accumulate(layers.begin(), layers.end(), 0.0) / layers.size();
    result.experts_reached = mean;
    result.bytes += mean * size_.expert_bytes * plans.size() / result.steps;
  }

  StepResult time(const std::vector<Plan>& plans, StepResult result) {
    if (size_.experts > 0 && result.kind != "vision") add_experts_reached(plans, result);
    for (int warmup = 0; warmup < options_.warmups; ++warmup) run(plans);
    const bool is_paired = options_.measure_limits && result.kind == "decode";
    const std::function<double()> read = is_paired ? backend_.bandwidth_probe() : nullptr;
    double bandwidth = read ? read() : 0;
    std::vector<double> times;
    std::vector<double> shares;
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      const auto start = BenchClock::now();
      run(plans);
      times.push_back(seconds_since(start) / result.steps);
      if (!read) continue;
      const double before = std::exchange(bandwidth, read());
      shares.push_back(result.bytes / times.back() / std::midpoint(before, bandwidth));
    }
    if (read) result.share_of_bandwidth = percentile(shares, 50);
    result.seconds = percentile(times, 50);
    result.best_seconds = percentile(times, 0);
    if (options_.profile) result.kernels = backend_.profile([&] { run(plans); });
    std::ranges::sort(result.kernels, std::greater{}, &KernelTime::seconds);
    return result;
  }

  const Model& model_;
  const ModelInfo& info_;
  const ModelSize size_;
  Backend& backend_;
  const StepOptions& options_;
  RunnerOptions running_;
  std::optional<Runner> runner_;
  int step_tokens_ = 0;
  std::int64_t decode_blocks_ = 0;
  std::vector<std::vector<HeldBlocks>> sequences_;
  std::vector<std::int32_t> counting_;  // 0, 1, 2, ...: embedding rows
  std::vector<TokenId> tokens_;
  SequencePositions positions_;
};

StepReport time_cases(const Model& model, Backend& backend, const EngineOptions& engine, const StepOptions& options) {
  const Pictures pictures = random_pictures(model, options.image_sizes);
  const auto start = BenchClock::now();
  StepBench bench(model, backend, engine, options, pictures);
  StepReport report{.device = backend.device(),
                    .weight_type = model.info().weights_name(),
                    .experts = bench.experts(),
                    .load_seconds = seconds_since(start)};

  bench.fill_contexts();
  for (const int context : options.contexts) {
    for (const int batch : options.decode_batches) {
      for (const int drafts : options.drafts) report.results.push_back(bench.decode(batch, context, drafts));
    }
  }
  for (const int length : options.prefill_lengths) {
    for (const int batch : options.prefill_batches) report.results.push_back(bench.prefill(batch, length));
  }
  for (std::size_t index = 0; index < pictures.size(); ++index) {
    report.results.push_back(bench.vision(pictures[index], options.image_sizes[index]));
  }
  return report;
}

}  // namespace

double StepResult::limit_seconds(const DeviceLimits& limits) const {
  if (limits.bytes_per_second <= 0 || limits.flops_per_second <= 0) return 0;
  return std::max(bytes / limits.bytes_per_second, flops / limits.flops_per_second);
}

StepReport run_step_bench(const Model& model, Backend& backend, const EngineOptions& engine,
                          const StepOptions& options) {
  StepReport report = time_cases(model, backend, engine, options);
  if (options.measure_limits) report.limits = backend.measure_limits();  // with the model's memory free again
  return report;
}

}  // namespace windlass
