#include "scheduler/sizing.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>

#include "graph/device_unfit.h"
#include "scheduler/pooling_sizes.h"

namespace windlass {
namespace {

using std::to_string;

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kGiB = std::size_t{1} << 30;

struct Defaults {
  int tokens;
  int paced_tokens;
  int sequences;
  int logit_rows;
  std::size_t embedding_bytes;
  double row_cost;
};

// A paced step is just long enough to be limited by arithmetic. Streams then stall least, and they ride along with
// prompts for more steps, in which reading the weights costs them nothing.
constexpr Defaults kHost{512, 128, 64, 64, 64 * kMiB, 0.15};
constexpr Defaults kSmallGpu{2048, 512, 128, 256, 256 * kMiB, 0.05};
constexpr Defaults kLargeGpu{8192, 2048, 256, 512, kGiB, 0.02};
constexpr std::size_t kLargeGpuMemory = 32 * kGiB;

// What the host keeps for the tokenizer, requests and decoded images, or half of what is free in a small container.
constexpr std::size_t kHostReserve = 256 * kMiB;
// The host's pool, unless one context needs more.
constexpr std::size_t kHostPool = 4 * kGiB;
// Prefixes that nobody holds may keep this much of the host's memory, or half the size of the weights if that is more.
constexpr std::size_t kHostIdleCache = 96 * kMiB;
// With fewer sequences than this, the pool still has room for this many contexts, as a prefix cache.
constexpr int kCachedContexts = 32;

const Defaults& defaults_for(const Backend& backend) {
  if (backend.device().uses_host_memory) return kHost;
  return backend.memory().total >= kLargeGpuMemory ? kLargeGpu : kSmallGpu;
}

int at_least(int least, const std::string& flag, int value) {
  if (value < least) throw std::runtime_error(flag + " must be at least " + to_string(least));
  return value;
}

int choose_context(const ModelInfo& model, const EngineOptions& options) {
  const int context = at_least(2, "--max-model-len", options.max_model_len.value_or(model.max_positions));
  if (context > model.max_positions) {
    throw std::runtime_error("--max-model-len is " + to_string(context) + ", but the model has only " +
                             to_string(model.max_positions) + " positions");
  }
  return context;
}

int choose_embedding_rows(const VisionInfo& vision, std::size_t bytes, int context) {
  const std::size_t rows = std::min<std::size_t>(bytes / vision.bytes_per_embedding, std::numeric_limits<int>::max());
  return std::max(static_cast<int>(rows), std::min(vision.max_media_tokens, context));
}

std::string describe_memory(const Backend& backend) {
  const MemoryInfo memory = backend.memory();
  return backend.device().name + " has " + format_bytes(memory.total) + ", of which the model and its scratch take " +
         format_bytes(memory.used);
}

std::size_t left_after(std::size_t used, std::size_t total) { return total - std::min(used, total); }

std::size_t choose_pool_bytes(const Backend& backend, const EngineOptions& options, std::size_t context_bytes) {
  const MemoryInfo memory = backend.memory();
  if (options.kv_cache_memory_bytes) {
    if (*options.kv_cache_memory_bytes > left_after(memory.used, memory.total)) {
      throw std::runtime_error("a KV cache of " + format_bytes(*options.kv_cache_memory_bytes) +
                               " (--kv-cache-memory-bytes) does not fit: " + describe_memory(backend));
    }
    return *options.kv_cache_memory_bytes;
  }
  if (backend.device().uses_host_memory) {
    const std::size_t free = left_after(memory.used, memory.total);
    return std::min((free - std::min(kHostReserve, free / 2)) / 2, std::max(kHostPool, context_bytes));
  }
  return left_after(memory.used,
                    static_cast<std::size_t>(static_cast<double>(memory.total) * options.gpu_memory_utilization));
}

// A cache slot is an i32, and a lane one buffer.
std::int64_t addressable_blocks(const CachePlan& cache, const Backend& backend) {
  const int pages = std::ranges::max(cache.groups, {}, &CacheGroup::pages_per_block).pages_per_block;
  const std::size_t slots = std::numeric_limits<std::int32_t>::max() / backend.device().page_size / pages;
  return static_cast<std::int64_t>(
      std::min(slots, backend.memory().largest_lane / (cache.block_bytes / cache.layout.lanes)));
}

}  // namespace

std::string format_bytes(std::size_t bytes) {
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.*f %s", unit == 0 ? 0 : 1, amount, kUnits[unit]);
  return text.data();
}

SchedulerOptions size_steps(const ModelInfo& model, const ModelSize& size, const Backend& backend,
                            const EngineOptions& options) {
  if (size.weight_bytes > backend.memory().total) {
    throw DeviceUnfit("the model's weights take " + format_bytes(size.weight_bytes) + ", but " +
                      backend.device().name + " has " + format_bytes(backend.memory().total));
  }
  const Defaults& defaults = defaults_for(backend);
  SchedulerOptions sizes{.cache = CacheOptions{.groups = model.cache.groups, .page_size = backend.device().page_size},
                         .prefix_caching = options.enable_prefix_caching,
                         .position_axes = model.position_axes,
                         .long_rope_from = model.long_rope_from};
  PlanBounds& bounds = sizes.bounds;
  const int sequences = at_least(1, "--max-num-seqs", options.max_num_seqs.value_or(defaults.sequences));
  bounds.tokens = at_least(1, "--max-num-batched-tokens",
                           options.max_num_batched_tokens.value_or(std::max(defaults.tokens, sequences)));
  bounds.sequences = std::min(sequences, bounds.tokens);
  bounds.logit_rows = std::clamp(defaults.logit_rows, bounds.sequences, bounds.tokens);
  bounds.context = choose_context(model, options);
  sizes.paced_tokens = options.max_num_batched_tokens.value_or(defaults.paced_tokens);
  if (options.speculation.make_drafter && !model.pooling) {
    sizes.speculation = options.speculation;
    sizes.row_cost = defaults.row_cost;
    bounds.draft_rows = kMostDrafts;
  }
  if (model.pooling) size_pooling_steps(sizes, *model.pooling, backend.device(), options);
  if (model.vision) {
    bounds.embedding_rows = choose_embedding_rows(
        *model.vision, options.embedding_cache_bytes.value_or(defaults.embedding_bytes), bounds.context);
    sizes.tower.work_per_cell = static_cast<double>(size.cell_products);
    // A step's share of the tower costs about what its tokens do.
    sizes.cells_per_token = static_cast<double>(size.token_products) / static_cast<double>(size.cell_products);
    if (model.two_way_images) sizes.two_way_tokens = std::min(model.vision->max_media_tokens, bounds.context);
    bounds.tokens += sizes.two_way_tokens;
    bounds.logit_rows += sizes.two_way_tokens;
  }
  return sizes;
}

void size_pool(SchedulerOptions& sizes, const ModelInfo& model, const ModelSize& size, const Backend& backend,
               const EngineOptions& options) {
  if (model.cache.groups.empty()) return;
  int& context = sizes.bounds.context;
  CacheOptions& cache = sizes.cache;
  const auto least_blocks = [&](int tokens) { return cache.least_blocks(tokens, sizes.bounds.tokens); };
  const std::size_t block_bytes = model.cache.block_bytes;
  const std::size_t context_bytes = least_blocks(context) * block_bytes;
  const std::size_t bytes = choose_pool_bytes(backend, options, context_bytes);

  // Pages behind a window are useful too, as a prefix cache.
  const std::int64_t useful_blocks =
      cache.least_blocks(context, context) * std::max(sizes.bounds.sequences, kCachedContexts);
  cache.blocks = std::min({static_cast<std::int64_t>(bytes / block_bytes),
                           options.kv_cache_memory_bytes ? std::numeric_limits<std::int64_t>::max() : useful_blocks,
                           addressable_blocks(model.cache, backend)});
  cache.idle_blocks = cache.blocks;
  if (backend.device().uses_host_memory && !options.kv_cache_memory_bytes) {
    cache.idle_blocks = static_cast<std::int64_t>(std::max(kHostIdleCache, size.weight_bytes / 2) / block_bytes);
  }
  if (cache.blocks >= least_blocks(context)) return;

  int held = 0;
  while (least_blocks(held + cache.page_size) <= cache.blocks) held += cache.page_size;
  const std::string shortfall = "a context of " + to_string(context) + " tokens needs " + format_bytes(context_bytes) +
                                " of KV cache, but the cache has " + format_bytes(bytes) + ", for " + to_string(held) +
                                " tokens";
  if (options.max_model_len || held < 2) {
    const std::string message = shortfall + " (" + describe_memory(backend) + "). Lower --max-model-len, or raise " +
                                (backend.device().uses_host_memory ? "" : "--gpu-memory-utilization or ") +
                                "--kv-cache-memory-bytes";
    if (held < 2 && !options.kv_cache_memory_bytes) throw DeviceUnfit(message);
    throw std::runtime_error(message);
  }
  context = held;
  if (options.warn) options.warn("the context shrinks to " + to_string(held) + " tokens: " + shortfall);
}

EngineLimits limits_of(const SchedulerOptions& sizes) {
  const PlanBounds& bounds = sizes.bounds;
  const CacheOptions& cache = sizes.cache;
  const std::int64_t context_blocks = peak_blocks(cache.groups, bounds.context, bounds.tokens, cache.page_size);
  return {.max_model_len = bounds.context,
          .max_num_seqs = bounds.sequences,
          .max_num_batched_tokens = bounds.tokens - sizes.two_way_tokens,
          .page_size = cache.page_size,
          .blocks = cache.blocks,
          .cache_tokens =
              context_blocks == 0 ? 0 : cache.blocks * round_up(bounds.context, cache.page_size) / context_blocks};
}

}  // namespace windlass
