// The fused Linear: a pass over the rows for the prologue, then blocks of the product, each finished while in cache.
#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

// A block's rows should stay in the second-level cache while the weights stream past.
constexpr std::int64_t kBlockBytes = 256 << 10;
constexpr std::int64_t kFewestBlockRows = 48;
constexpr std::int64_t kMostBlockRows = 144;
// Wide strips spread the cost of the epilogue's calls, and narrow ones balance the threads.
constexpr std::int64_t kMostPanels = 16;
constexpr std::int64_t kTasksPerThread = 12;
// Streamed rows want far wider strips, since the processor takes a while to notice each new stream.
constexpr std::int64_t kMostStreamedPanels = 64 * kStreams;
constexpr int kShortestRun = 2 * kStreams;
constexpr std::int64_t kCacheLine = 64;

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// Some columns of one section.
struct Strip {
  std::size_t section = 0;
  std::int64_t section_begin = 0;  // among the weight's rows
  Range columns;                   // within the section
};

RowFormat row_format(const op::Linear& linear, const PackedWeight& weight, const Kernels& kernels) {
  if (linear.weight.encoding().is_coded() && linear.weight.encoding().integer_products) return RowFormat::blocks;
  const bool pairs = kernels.multiplies_bf16 && weight.format() == PanelFormat::bf16 && linear.precision == DType::bf16;
  return pairs ? RowFormat::bf16 : RowFormat::f32;
}

// An odd number of cache lines, so that a tile's rows fall in different cache sets.
std::int64_t row_stride(RowFormat format, std::int64_t depth) {
  const std::int64_t bytes = format == RowFormat::blocks
                                 ? depth / kQuantisedGroup * sizeof(ActivationBlock)
                                 : depth * size_of(format == RowFormat::bf16 ? DType::bf16 : DType::f32);
  return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine;
}

class LinearStep {
 public:
  LinearStep(const op::Linear& linear, const Site& site)
      : linear_(linear),
        site_(site),
        kernels_(site.device.kernels),
        weight_(site.device.find_packed(linear.weight)),
        bias_(linear.bias ? linear.bias.read_floats() : std::vector<float>()),
        x_format_(row_format(linear, *weight_, kernels_)),
        x_stride_(row_stride(x_format_, weight_->depth())) {
    if (linear.norm) norm_.emplace(*linear.norm);
    for (float& bias : bias_) bias /= linear.scale;
    site.device.reserve_shared_scratch(site.input_type(0).rows(site.bounds) * x_stride_);
    const std::int64_t blocks = std::max((2 * kMostBlockRows + 1) * stride_for(kMostPanels),
                                         (2 * kMostStreamedRows + 1) * stride_for(kMostStreamedPanels));
    site.device.reserve_thread_scratch(blocks + weight_->depth() * kernels_.panel_width);
  }

  void operator()(const Extents& extents) {
    ThreadPool& pool = site_.device.pool;
    const std::int64_t rows = site_.input_type(0).rows(extents);
    pool.for_rows(rows, weight_->depth(), [&](std::int64_t row, int thread) { prepare(row, thread); });
    rows <= kMostStreamedRows ? run_streamed(rows) : run_blocks(rows);
  }

 private:
  // A strip may be rounded up to whole heads, and begin and end inside a panel.
  std::int64_t stride_for(std::int64_t panels) const {
    return (panels + 2) * kernels_.panel_width + round_up(linear_.head_size, kernels_.panel_width);
  }

  void run_streamed(std::int64_t rows) {
    const std::int64_t width = kernels_.panel_width;
    block_stride_ = stride_for(kMostStreamedPanels);
    const std::int64_t outputs = linear_.weight.rows() / (linear_.gated ? 2 : 1);
    const std::int64_t panels = ceil_div(outputs, width);
    site_.device.pool.for_runs(panels, kShortestRun, [&](std::int64_t first, std::int64_t count, int thread) {
      for (const std::int64_t end = first + count; first < end; first += kMostStreamedPanels) {
        run_columns(rows, first * width, std::min(first + kMostStreamedPanels, end) * width, thread);
      }
    });
  }

  // A head belongs to the run in which it begins.
  void run_columns(std::int64_t rows, std::int64_t from, std::int64_t to, int thread) const {
    std::int64_t begin = 0;
    for (std::size_t index = 0; index < linear_.sections.size(); begin += linear_.sections[index++].width) {
      const op::Section& section = linear_.sections[index];
      const auto within = [&](std::int64_t column) {
        return round_up(std::clamp<std::int64_t>(column - begin, 0, section.width),
                        section.rotated ? linear_.head_size : 1);
      };
      const Range columns{within(from), within(to) - within(from)};
      if (columns.count > 0) run_block({0, rows}, {index, begin, columns}, thread);
    }
  }

  void run_blocks(std::int64_t rows) {
    block_stride_ = stride_for(kMostPanels);
    const std::int64_t most_rows = std::clamp(kBlockBytes / x_stride_, kFewestBlockRows, kMostBlockRows);
    const int tile_rows = x_format_ == RowFormat::blocks ? kernels_.integer_tile_rows : kernels_.tile_rows;
    const std::int64_t block_rows = round_up(ceil_div(rows, ceil_div(rows, most_rows)), tile_rows);
    const std::int64_t blocks = ceil_div(rows, block_rows);
    list_strips(strip_panels(blocks) * kernels_.panel_width);
    site_.device.pool.for_each(blocks * std::ssize(strips_), [&](std::int64_t task, int thread) {
      const std::int64_t first = task / std::ssize(strips_) * block_rows;
      run_block({first, std::min(block_rows, rows - first)}, strips_[task % strips_.size()], thread);
    });
  }

  void prepare(std::int64_t row, int thread) const {
    const std::int64_t width = linear_.weight.columns();
    const Buffer& input = site_.inputs[op::Linear::kX];
    std::byte* prepared = site_.device.shared_scratch() + row * x_stride_;
    float* x = x_format_ == RowFormat::f32 ? reinterpret_cast<float*>(prepared) : site_.device.thread_scratch(thread);
    if (norm_) {
      norm_->apply(kernels_, input.read(kernels_, row * width, width, x), x);
    } else {
      kernels_.widen(input.at(row * width), input.type, x, width);
    }
    if (linear_.scale != 1) kernels_.scale(x, 1 / linear_.scale, x, width);
    if (x_format_ == RowFormat::f32) kernels_.round_to(linear_.precision, x, width);
    std::fill(x + width, x + weight_->depth(), 0.0F);
    if (x_format_ == RowFormat::bf16) kernels_.narrow(x, prepared, DType::bf16, weight_->depth());
    if (x_format_ == RowFormat::blocks) {
      kernels_.quantise(x, weight_->format(), reinterpret_cast<ActivationBlock*>(prepared),
                        weight_->depth() / kQuantisedGroup);
    }
  }

  std::int64_t strip_panels(std::int64_t blocks) const {
    const std::int64_t per_thread =
        weight_->panel_count() / (linear_.gated ? 2 : 1) * blocks / site_.device.pool.size();
    return std::bit_floor(
        static_cast<std::uint64_t>(std::clamp<std::int64_t>(per_thread / kTasksPerThread, 1, kMostPanels)));
  }

  void list_strips(std::int64_t width) {
    strips_.clear();
    std::int64_t begin = 0;
    for (std::size_t index = 0; index < linear_.sections.size(); ++index) {
      const op::Section& section = linear_.sections[index];
      const std::int64_t step = section.rotated ? round_up(width, linear_.head_size) : width;
      for (std::int64_t first = 0; first < section.width; first += step) {
        strips_.push_back({index, begin, {first, std::min(step, section.width - first)}});
      }
      begin += section.width;
    }
  }

  // Computes the panels that cover `columns`, and returns where the first row's begin.
  float* multiply(Range rows, Range columns, float* block) const {
    const std::int64_t width = kernels_.panel_width;
    const std::int64_t first_panel = columns.first / width;
    Product product = weight_->product(first_panel, ceil_div(columns.first + columns.count, width) - first_panel);
    product.x_format = x_format_;
    product.x = site_.device.shared_scratch() + rows.first * x_stride_;
    product.x_stride = x_stride_;
    product.rows = rows.count;
    product.out = block;
    product.out_stride = block_stride_;
    product.scratch = block + rows.count * block_stride_;
    kernels_.product(product);
    return block + columns.first % width;
  }

  void add_bias_and_scale(float* y, Range columns) const {
    if (!bias_.empty()) kernels_.add(y, bias_.data() + columns.first, y, columns.count);
    if (linear_.precision == DType::f16) kernels_.round_to(DType::f16, y, columns.count);
    if (linear_.scale != 1) kernels_.scale(y, linear_.scale, y, columns.count);
  }

  void run_block(Range rows, const Strip& strip, int thread) const {
    float* spare = site_.device.thread_scratch(thread);
    float* block = spare + block_stride_;
    const Range columns{strip.section_begin + strip.columns.first, strip.columns.count};
    const Range partners{columns.first + linear_.weight.rows() / 2, columns.count};
    float* products = multiply(rows, columns, block);
    float* factors = linear_.gated ? multiply(rows, partners, block + rows.count * block_stride_) : nullptr;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      float* y = products + row * block_stride_;
      add_bias_and_scale(y, columns);
      if (linear_.activation != Activation::none) kernels_.activate(linear_.activation, y, y, columns.count);
      if (linear_.gated) {
        add_bias_and_scale(factors + row * block_stride_, partners);
        kernels_.multiply(y, factors + row * block_stride_, y, columns.count);
      }
      if (linear_.sections[strip.section].rotated) rotate(rows.first + row, y, columns.count);
      store(rows.first + row, strip, y, spare);
    }
  }

  void rotate(std::int64_t row, float* y, std::int64_t count) const {
    const auto table = [&](int input) { return site_.inputs[input].as<float>() + row * linear_.rope->table_width; };
    kernels_.rotate(
        {*linear_.rope, table(op::Linear::kCos), table(op::Linear::kSin), count / linear_.head_size, linear_.head_size},
        y);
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
  std::shared_ptr<const PackedWeight> weight_;
  std::optional<LoadedNorm> norm_;
  std::vector<float> bias_;
  RowFormat x_format_;
  std::int64_t x_stride_;          // in bytes
  std::int64_t block_stride_ = 0;  // in floats
  std::vector<Strip> strips_;
};

}  // namespace

Step make_step(const op::Linear& linear, const Site& site) { return LinearStep(linear, site); }

}  // namespace windlass::cpu
