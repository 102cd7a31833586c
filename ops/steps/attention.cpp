// Cache writes, and attention cut into tasks: a few queries that read one KV head of one sequence.
#include <cmath>
#include <numeric>

#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

constexpr std::int64_t kTasksPerThread = 4;

// Runs attention for sequences whose keys and values are in pages.
class PagedQueries {
 public:
  // Without `causal`, every query sees all its sequence's keys.
  PagedQueries(const Site& site, const op::PagedAttention& attention, bool causal)
      : device_(site.device),
        attention_(attention),
        q_(site.inputs[0]),
        key_ends_(causal ? site.inputs[op::PagedAttention::kKeyEnds] : Buffer{}),
        gate_(causal ? site.inputs[op::PagedAttention::kGate] : Buffer{}),
        out_(site.outputs[0]),
        head_size_(site.input_type(0).width()),
        kv_heads_(attention.kv_heads),
        group_(site.input_type(0).size(1) / kv_heads_),
        stride_(round_up(head_size_, Queries::kStrideStep)),
        sinks_(attention.sinks ? attention.sinks.read_floats() : std::vector(kv_heads_ * group_, -HUGE_VALF)),
        causal_(causal) {
    device_.reserve_thread_scratch(2 * stride_ * Queries::kMaxRows);
  }

  void run(const PagePool& pool, std::span<const SequenceRow> sequences, const std::int32_t* pages) {
    list_tasks(sequences);
    device_.pool.for_each(std::ssize(tasks_), [&](std::int64_t index, int thread) {
      const Task& task = tasks_[index];
      run_task(task, pool.head(task.kv_head, pages, task.sequence->first_page), device_.thread_scratch(thread));
    });
  }

 private:
  // A sequence's rows, for one KV head, are its tokens' query heads in that head's group.
  struct Task {
    const SequenceRow* sequence;
    std::int64_t kv_head;
    std::int64_t first_row;
    int rows;
  };

  // Rows in one task share their reads of the cache, so tasks shrink only to give every thread some.
  std::int64_t rows_per_task(std::span<const SequenceRow> sequences) const {
    std::int64_t rows = 0;
    for (const SequenceRow& sequence : sequences) rows += sequence.tokens * group_ * kv_heads_;
    const std::int64_t threads = device_.pool.size();
    const std::int64_t tile = device_.kernels.tile_rows;
    const std::int64_t balanced = round_up(ceil_div(rows, threads * kTasksPerThread), tile);
    const std::int64_t fewest = std::min(group_, ceil_div(rows, threads));
    return std::min<std::int64_t>(rows < tile * threads ? fewest : std::max(fewest, balanced), Queries::kMaxRows);
  }

  void list_tasks(std::span<const SequenceRow> sequences) {
    const std::int64_t step = rows_per_task(sequences);
    tasks_.clear();
    for (const SequenceRow& sequence : sequences) {
      const std::int64_t rows = sequence.tokens * group_;
      for (std::int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
        for (std::int64_t first = 0; first < rows; first += step) {
          tasks_.push_back({&sequence, kv_head, first, static_cast<int>(std::min(step, rows - first))});
        }
      }
    }
  }

  QueryView view_of(const SequenceRow& sequence, std::int32_t token, std::int64_t head) const {
    const std::int32_t position = sequence.past + token;
    QueryView view{.first_key = attention_.window > 0 ? std::max(position + 1 - attention_.window, 0) : 0,
                   .end_key = causal_ ? position + 1 : sequence.past + sequence.tokens,
                   .scale = attention_.scale,
                   .sink = sinks_[head]};
    if (key_ends_) view.end_key = key_ends_.as<std::int32_t>()[sequence.first_token + token];
    if (const std::optional<op::ScoreGrowth>& growth = attention_.growth) {
      const std::int32_t periods = position / growth->period;
      view.scale *= 1 + growth->gain * std::log1p(static_cast<float>(periods));
    }
    return view;
  }

  void run_task(const Task& task, const PagedHead& head, float* scratch) const {
    const Kernels& kernels = device_.kernels;
    const SequenceRow& sequence = *task.sequence;
    float* out = scratch + Queries::kMaxRows * stride_;
    std::array<QueryView, Queries::kMaxRows> views;
    std::array<std::int64_t, Queries::kMaxRows> element;
    for (int row = 0; row < task.rows; ++row) {
      const auto token = static_cast<std::int32_t>((task.first_row + row) / group_);
      const std::int64_t query_head = task.kv_head * group_ + (task.first_row + row) % group_;
      views[row] = view_of(sequence, token, query_head);
      element[row] = ((sequence.first_token + token) * kv_heads_ * group_ + query_head) * head_size_;
      kernels.widen(q_.at(element[row]), q_.type, scratch + row * stride_, head_size_);
      kernels.round_to(attention_.precision, scratch + row * stride_, head_size_);
    }
    kernels.attend(head, {task.rows, stride_, scratch, views.data(), out});
    for (int row = 0; row < task.rows; ++row, out += stride_) {
      if (gate_) {
        kernels.activate(Activation::sigmoid, gate_.read(kernels, element[row], head_size_, scratch), scratch,
                         head_size_);
        kernels.multiply(out, scratch, out, head_size_);
      }
      out_.write(kernels, element[row], head_size_, out);
    }
  }

  Device& device_;
  op::PagedAttention attention_;
  Buffer q_;
  Buffer key_ends_;
  Buffer gate_;
  Buffer out_;
  std::int64_t head_size_;
  std::int64_t kv_heads_;
  std::int64_t group_;
  std::int64_t stride_;
  std::vector<float> sinks_;
  bool causal_;
  std::vector<Task> tasks_;
};

// Gives each segment pages of its own in scratch, and then is paged attention without the mask.
class SegmentStep {
 public:
  SegmentStep(const op::SegmentAttention& attention, const Site& site)
      : site_(site),
        pool_{nullptr, static_cast<int>(site.input_type(0).size(1)), static_cast<int>(site.input_type(0).width()),
              attention.precision},
        queries_(site, {.kv_heads = pool_.kv_heads, .scale = attention.scale, .precision = attention.precision}, false),
        pages_(site.input_type(0).shape[0].at(site.bounds) / kPageTokens + site.input_type(3).rows(site.bounds)) {
    check_head_size(pool_.head_size);
    std::iota(pages_.begin(), pages_.end(), 0);
    site.device.reserve_shared_scratch(pages_.size() * pool_.page_bytes() + kReadSlack);
    site.device.reserve_thread_scratch(width());
  }

  void operator()(const Extents& extents) {
    sequences_.clear();
    slots_.clear();
    const Range wanted = site_.share.of(site_.input_type(0).shape[0].at(extents));
    std::int32_t page = 0;
    std::int64_t first_stored = 0;
    for (const SegmentRow& segment : std::span(site_.inputs[3].as<SegmentRow>(), site_.input_type(3).rows(extents))) {
      const auto first = static_cast<std::int32_t>(std::max<std::int64_t>(segment.first, wanted.first));
      const auto end =
          static_cast<std::int32_t>(std::min<std::int64_t>(segment.first + segment.count, wanted.first + wanted.count));
      if (first >= end) continue;
      if (sequences_.empty()) first_stored = segment.first;
      // With no mask, the keys of the rows that are left out count as its past.
      sequences_.push_back(
          {.first_token = first, .tokens = end - first, .past = segment.count - (end - first), .first_page = page});
      for (std::int32_t token = 0; token < segment.count; ++token) slots_.push_back(page * kPageTokens + token);
      page += ceil_div(segment.count, kPageTokens);
    }
    if (sequences_.empty()) return;
    pool_.data = site_.device.shared_scratch();
    site_.device.pool.for_rows(std::ssize(slots_), width(), [&](std::int64_t row, int thread) {
      store(CachePart::keys, site_.inputs[1], first_stored + row, slots_[row], thread);
      store(CachePart::values, site_.inputs[2], first_stored + row, slots_[row], thread);
    });
    queries_.run(pool_, sequences_, pages_.data());
  }

 private:
  std::int64_t width() const { return pool_.kv_heads * pool_.head_size; }

  void store(CachePart part, const Buffer& from, std::int64_t row, std::int32_t slot, int thread) const {
    const Kernels& kernels = site_.device.kernels;
    const float* values = from.read(kernels, row * width(), width(), site_.device.thread_scratch(thread));
    pool_.write(kernels, part, slot, 0, values, width());
  }

  Site site_;
  PagePool pool_;
  PagedQueries queries_;
  std::vector<std::int32_t> pages_;
  std::vector<std::int32_t> slots_;
  std::vector<SequenceRow> sequences_;
};

}  // namespace

Step make_step(const op::CacheWrite& write, const Site& site) {
  const std::int64_t tokens = std::max<std::int64_t>(site.input_type(1).elements(site.bounds), 1);
  const std::int64_t width = site.input_type(0).elements(site.bounds) / tokens;
  site.device.reserve_thread_scratch(width);
  return [site, write, width](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    const PagePool pool = site.device.cache_layer(write.layer, width);
    site.device.pool.for_rows(site.input_type(1).elements(extents), width, [&](std::int64_t token, int thread) {
      const float* values = site.inputs[0].read(kernels, token * width, width, site.device.thread_scratch(thread));
      pool.write(kernels, write.part, site.inputs[1].as<std::int32_t>()[token], 0, values, width);
    });
  };
}

Step make_step(const op::PagedAttention& attention, const Site& site) {
  PagedQueries queries(site, attention, true);
  return [site, attention, queries](const Extents& extents) mutable {
    const PagePool pool = site.device.cache_layer(attention.layer, attention.kv_heads * site.input_type(0).width());
    const std::span sequences(site.inputs[3].as<SequenceRow>(), site.input_type(3).rows(extents));
    queries.run(pool, sequences, site.inputs[4].as<std::int32_t>());
  };
}

Step make_step(const op::SegmentAttention& attention, const Site& site) { return SegmentStep(attention, site); }

}  // namespace windlass::cpu
