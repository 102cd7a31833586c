// Attention within segments, cut into tasks: a few queries of one head of one segment.
#include "graph/attributes.h"
#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

// Such a value already carries more error than rounding it to 13 bits adds.
bool comes_from_integer_product(const Value& value) {
  if (const op::Linear* product = product_of(*value.node)) return product->weight.encoding().rounds_activations();
  return !value.node->inputs.empty() && comes_from_integer_product(value.node->inputs.front());
}

class SegmentStep {
 public:
  SegmentStep(const op::SegmentAttention& attention, const Site& site)
      : attention_(attention),
        site_(site),
        kernels_(site.device.kernels),
        heads_(site.input_type(0).size(1)),
        head_size_(site.input_type(0).width()),
        rounds_(kernels_.round_segment != nullptr && head_size_ % 4 == 0 && head_size_ <= kWidestRoundedHead &&
                comes_from_integer_product(site.node.inputs[0])) {
    const std::int64_t floats = 2 * site.input_type(0).elements(site.bounds) + kernels_.tile_rows * head_size_;
    site.device.reserve_shared_scratch(floats * sizeof(float));
    site.device.reserve_thread_scratch((3 * head_size_ + kernels_.tile_rows) * kernels_.segment_queries);
  }

  void operator()(const Extents& extents) {
    list_tasks(extents);
    ThreadPool& pool = site_.device.pool;
    pool.for_rows(std::ssize(token_segments_), heads_ * head_size_, [&](std::int64_t index, int) {
      store(*token_segments_[index], token_segments_.front()->first + index);
    });
    if (rounds_) round_heads();
    pool.for_each(std::ssize(tasks_),
                  [&](std::int64_t index, int thread) { run(tasks_[index], site_.device.thread_scratch(thread)); });
  }

 private:
  static constexpr std::int64_t kWidestRoundedHead = 512;

  struct Task {
    const SegmentRow* segment;
    std::int64_t head;
    Range queries;
  };

  void list_tasks(const Extents& extents) {
    tasks_.clear();
    token_segments_.clear();
    const Range wanted = site_.share.of(site_.input_type(0).shape[0].at(extents));
    for (const SegmentRow& segment : std::span(site_.inputs[3].as<SegmentRow>(), site_.input_type(3).rows(extents))) {
      const std::int64_t begin = std::max<std::int64_t>(segment.first, wanted.first);
      const std::int64_t end = std::min<std::int64_t>(segment.first + segment.count, wanted.first + wanted.count);
      if (begin >= end) continue;
      token_segments_.insert(token_segments_.end(), segment.count, &segment);
      for (std::int64_t head = 0; head < heads_; ++head) {
        for (std::int64_t first = begin; first < end; first += kernels_.segment_queries) {
          tasks_.push_back({&segment, head, {first, std::min<std::int64_t>(kernels_.segment_queries, end - first)}});
        }
      }
    }
  }

  // In the shared scratch, each head of a segment has its keys together, and then its values.
  float* keys_of(const SegmentRow& segment, std::int64_t head) const {
    return reinterpret_cast<float*>(site_.device.shared_scratch()) +
           2 * (segment.first * heads_ + head * segment.count) * head_size_;
  }

  void read(const Buffer& from, std::int64_t token, std::int64_t head, float* to) const {
    kernels_.widen(from.at((token * heads_ + head) * head_size_), from.type, to, head_size_);
    if (from.type != attention_.precision) kernels_.round_to(attention_.precision, to, head_size_);
  }

  void store(const SegmentRow& segment, std::int64_t token) const {
    for (std::int64_t head = 0; head < heads_; ++head) {
      float* key = keys_of(segment, head) + (token - segment.first) * head_size_;
      read(site_.inputs[1], token, head, key);
      read(site_.inputs[2], token, head, key + segment.count * head_size_);
    }
  }

  void round_heads() const {
    const SegmentRow* first = token_segments_.empty() ? nullptr : token_segments_.front();
    const std::int64_t segments = first == nullptr ? 0 : token_segments_.back() - first + 1;
    site_.device.pool.for_each(segments * heads_, [&](std::int64_t index, int) {
      const SegmentRow& segment = first[index / heads_];
      float* keys = keys_of(segment, index % heads_);
      kernels_.round_segment(keys, keys + segment.count * head_size_, segment.count, static_cast<int>(head_size_));
    });
  }

  void run(const Task& task, float* rows) const {
    const auto [first, count] = task.queries;
    for (std::int64_t row = 0; row < count; ++row)
      read(site_.inputs[0], first + row, task.head, rows + row * head_size_);
    const float* keys = keys_of(*task.segment, task.head);
    const std::int64_t tokens = task.segment->count;
    kernels_.attend_segment(
        {static_cast<int>(head_size_), tokens, keys, keys + tokens * head_size_, attention_.scale, rounds_}, rows,
        static_cast<int>(count), rows + kernels_.segment_queries * head_size_);
    for (std::int64_t row = 0; row < count; ++row) {
      site_.outputs[0].write(kernels_, ((first + row) * heads_ + task.head) * head_size_, head_size_,
                             rows + row * head_size_);
    }
  }

  op::SegmentAttention attention_;
  Site site_;
  const Kernels& kernels_;
  std::int64_t heads_;
  std::int64_t head_size_;
  bool rounds_;
  std::vector<Task> tasks_;
  std::vector<const SegmentRow*> token_segments_;  // for each token of the segments that have tasks
};

}  // namespace

Step make_step(const op::SegmentAttention& attention, const Site& site) { return SegmentStep(attention, site); }

}  // namespace windlass::cpu
