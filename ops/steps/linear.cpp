// The fused Linear: cuts the product into strips of its sections, and finishes each row of a strip.
#include "ops/steps/projection.h"

namespace windlass::cpu {
namespace {

// Some columns of one section.
struct Strip {
  std::size_t section = 0;
  std::int64_t section_begin = 0;  // among the weight's rows
  Range columns;                   // within the section
};

class LinearStep {
 public:
  LinearStep(const op::Linear& linear, const Site& site)
      : linear_(linear), site_(site), kernels_(site.device.kernels), projection_(linear, site) {
    for (const op::Section& section : linear.sections) head_norms_.emplace_back(section.head_norm);
  }

  void operator()(const Extents& extents) {
    const Range rows = site_.share.of(site_.input_type(0).rows(extents));
    if (rows.count == 0) return;
    projection_.prepare(rows);
    rows.count <= kMostStreamedRows ? run_streamed(rows) : run_blocks(rows);
  }

 private:
  std::int64_t panel_count() const {
    return ceil_div(linear_.weight.rows() / (linear_.gated ? 2 : 1), kernels_.panel_width);
  }

  // The columns that must be finished together.
  std::int64_t grain_of(const op::Section& section) const {
    return section.rotated || section.head_norm ? linear_.head_size : 1;
  }

  void run_streamed(Range rows) const {
    constexpr std::int64_t kStrip = Projection::kMostStreamedPanels;
    const std::int64_t width = kernels_.panel_width;
    site_.device.pool.for_runs(panel_count(), projection_.shortest_run(),
                               [&](std::int64_t first, std::int64_t count, int thread) {
                                 for (const std::int64_t end = first + count; first < end; first += kStrip) {
                                   run_columns(rows, first * width, std::min(first + kStrip, end) * width, thread);
                                 }
                               });
  }

  // A head belongs to the run in which it begins.
  void run_columns(Range rows, std::int64_t from, std::int64_t to, int thread) const {
    std::int64_t begin = 0;
    for (std::size_t index = 0; index < linear_.sections.size(); begin += linear_.sections[index++].width) {
      const op::Section& section = linear_.sections[index];
      const auto within = [&](std::int64_t column) {
        return round_up(std::clamp<std::int64_t>(column - begin, 0, section.width), grain_of(section));
      };
      const Range columns{within(from), within(to) - within(from)};
      if (columns.count > 0) run_block(rows, {index, begin, columns}, thread);
    }
  }

  void run_blocks(Range rows) {
    const std::int64_t block_rows = projection_.block_rows(rows.count);
    const std::int64_t blocks = ceil_div(rows.count, block_rows);
    list_strips(projection_.strip_panels(blocks * panel_count()) * kernels_.panel_width);
    site_.device.pool.for_each(blocks * std::ssize(strips_), [&](std::int64_t task, int thread) {
      const std::int64_t first = task / std::ssize(strips_) * block_rows;
      run_block({rows.first + first, std::min(block_rows, rows.count - first)}, strips_[task % strips_.size()], thread);
    });
  }

  void list_strips(std::int64_t width) {
    strips_.clear();
    std::int64_t begin = 0;
    for (std::size_t index = 0; index < linear_.sections.size(); ++index) {
      const op::Section& section = linear_.sections[index];
      const std::int64_t step = round_up(width, grain_of(section));
      for (std::int64_t first = 0; first < section.width; first += step) {
        strips_.push_back({index, begin, {first, std::min(step, section.width - first)}});
      }
      begin += section.width;
    }
  }

  // Empty unless the strip's rows need nothing but a residual, and all is in f32.
  std::optional<Destination> destination_of(Range rows, const Strip& strip) const {
    const op::Section& section = linear_.sections[strip.section];
    const Buffer& out = site_.outputs[strip.section];
    const Buffer& residual = site_.inputs[op::Linear::kResidual];
    if (section.cache || section.rotated || section.head_norm || site_.inputs[op::Linear::kFactor]) return {};
    if (out.type != DType::f32 || residual.type != DType::f32) return {};
    const std::int64_t element = rows.first * section.width + strip.columns.first;
    return Destination{.out = out.as<float>() + element,
                       .stride = section.width,
                       .residual = residual ? residual.as<float>() + element : nullptr};
  }

  void run_block(Range rows, const Strip& strip, int thread) const {
    const Range columns{strip.section_begin + strip.columns.first, strip.columns.count};
    const PreparedRows x = projection_.prepared(rows);
    if (const auto destination = destination_of(rows, strip); destination && projection_.can_run_into(x, columns)) {
      return projection_.run_into(x, columns, *destination, thread);
    }
    projection_.run(x, columns, thread, [&](std::int64_t row, float* y, float* spare) {
      if (const std::optional<LoadedNorm>& norm = head_norms_[strip.section]) {
        for (float* head = y; head < y + columns.count; head += linear_.head_size) norm->apply(kernels_, head, head);
      }
      if (linear_.sections[strip.section].rotated) rotate(rows.first + row, y, columns.count);
      if (site_.inputs[op::Linear::kFactor]) multiply_by_factor(rows.first + row, y, columns);
      store(rows.first + row, strip, y, spare);
    });
  }

  void rotate(std::int64_t row, float* y, std::int64_t count) const {
    const auto table = [&](int input) { return site_.inputs[input].as<float>() + row * linear_.rope->table_width; };
    kernels_.rotate(
        {*linear_.rope, table(op::Linear::kCos), table(op::Linear::kSin), count / linear_.head_size, linear_.head_size},
        y);
  }

  void multiply_by_factor(std::int64_t row, float* y, Range columns) const {
    const TensorType& type = site_.input_type(op::Linear::kFactor);
    const std::int64_t row_stride = type.shape.front() == Dim{1} ? 0 : type.width();
    const float* factors = site_.inputs[op::Linear::kFactor].as<float>() + row * row_stride;
    if (type.width() == 1) return kernels_.scale(y, *factors, y, columns.count);
    kernels_.multiply(y, factors + columns.first, y, columns.count);
  }

  void store(std::int64_t row, const Strip& strip, float* y, float* spare) const {
    const op::Section& section = linear_.sections[strip.section];
    const auto [first, count] = strip.columns;
    if (section.cache) {
      const std::int32_t slot = site_.inputs[op::Linear::kSlots].as<std::int32_t>()[row];
      const PagePool pool = site_.device.cache_layer(section.cache->layer, section.width);
      return pool.write(kernels_, section.cache->part, slot, first, y, count);
    }
    const std::int64_t element = row * section.width + first;
    const Buffer& out = site_.outputs[strip.section];
    if (const Buffer& residual = site_.inputs[op::Linear::kResidual]) {
      float* sum = out.target(element, y);
      kernels_.add(y, residual.read(kernels_, element, count, spare), sum, count);
      y = sum;
    }
    out.write(kernels_, element, count, y);
  }

  const op::Linear& linear_;
  Site site_;
  const Kernels& kernels_;
  Projection projection_;
  std::vector<std::optional<LoadedNorm>> head_norms_;  // one for each section
  std::vector<Strip> strips_;
};

}  // namespace

Step make_step(const op::Linear& linear, const Site& site) { return LinearStep(linear, site); }

}  // namespace windlass::cpu
