// Cache writes, and attention cut into tasks: a few queries that read one KV head of one sequence.
#include <cmath>

#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

constexpr std::int64_t kAttentionTasksPerThread = 4;

// Runs attention for sequences whose keys and values are in pages.
class PagedQueries {
 public:
  PagedQueries(const Site& site, const op::PagedAttention& attention)
      : device_(site.device),
        attention_(attention),
        q_(site.inputs[0]),
        key_ends_(site.inputs[op::PagedAttention::kKeyEnds]),
        gate_(site.inputs[op::PagedAttention::kGate]),
        out_(site.outputs[0]),
        head_size_(site.input_type(0).width()),
        kv_heads_(attention.kv_heads),
        group_(site.input_type(0).size(1) / kv_heads_),
        stride_(round_up(head_size_, Queries::kStrideStep)),
        sinks_(attention.sinks ? attention.sinks.read_floats() : std::vector(kv_heads_ * group_, -HUGE_VALF)) {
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
    const std::int64_t balanced = round_up(ceil_div(rows, threads * kAttentionTasksPerThread), tile);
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
                   .end_key = position + 1,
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
  std::vector<Task> tasks_;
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
  PagedQueries queries(site, attention);
  return [site, attention, queries](const Extents& extents) mutable {
    const PagePool pool = site.device.cache_layer(attention.layer, attention.kv_heads * site.input_type(0).width());
    const std::span sequences(site.inputs[3].as<SequenceRow>(), site.input_type(3).rows(extents));
    queries.run(pool, sequences, site.inputs[4].as<std::int32_t>());
  };
}

}  // namespace windlass::cpu
