// Steps 1 to 4 of op::Linear, which an ExpertLinear shares: a prologue for each row, then blocks of the product.
#pragma once

#include <optional>

#include "ops/steps/step.h"

namespace windlass::cpu {

// Adjacent rows that have been through the prologue.
struct PreparedRows {
  const std::byte* x = nullptr;
  std::int64_t count = 0;
};

class Projection {
 public:
  // Wide strips spread the cost of the epilogue's calls, and narrow ones balance the threads.
  static constexpr std::int64_t kMostPanels = 16;
  // Streamed rows want far wider strips, since the processor takes a while to notice each new stream.
  static constexpr std::int64_t kMostStreamedPanels = 64 * kMostStreams;

  // The site's first input is x.
  Projection(const op::Linear& linear, const Site& site);

  // Runs the prologue on rows of x, into the shared scratch.
  void prepare(Range rows) const;
  PreparedRows prepared(Range rows) const {
    return {(reads_in_place_ ? input_.at(0) : device_.shared_scratch()) + rows.first * x_stride_, rows.count};
  }
  std::int64_t row_bytes() const { return x_stride_; }
  // How much of a thread's scratch it uses, in floats.
  std::int64_t scratch_size() const;

  // The rows in each of the fewest equal blocks that stay in cache.
  std::int64_t block_rows(std::int64_t rows) const;
  std::int64_t most_block_rows() const;
  // The panels in a strip that give each thread several tasks, out of `panels` in all blocks together.
  std::int64_t strip_panels(std::int64_t panels) const;
  // The fewest panels worth streaming as one task.
  int shortest_run() const;

  // Computes a block, and calls finish(row, y, spare) with each of its rows while that is in cache. `columns` are rows
  // of the weight, in one encoding; `spare` has room for as many floats.
  template <class Finish>
  void run(PreparedRows rows, Range columns, int thread, const Finish& finish) const {
    const std::int64_t stride = stride_for(rows.count);
    float* spare = device_.thread_scratch(thread);
    float* products = multiply(rows, columns, spare + stride);
    float* factors = linear_.gated ? multiply(rows, partners_of(columns), spare + (rows.count + 1) * stride) : products;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      activate(products + row * stride, factors + row * stride, columns);
      finish(row, products + row * stride, spare);
    }
  }

  // Whether `run_into` can stand for `run` on this block: it takes whole panels, and only a bias and an activation.
  bool can_run_into(PreparedRows rows, Range columns) const;
  // The caller sets where the rows go, and any residual.
  void run_into(PreparedRows rows, Range columns, Destination destination, int thread) const;

 private:
  // The piece that has these columns, and where they are in it.
  std::pair<const PackedWeight*, Range> locate(Range columns) const;
  Product product_for(PreparedRows rows, Range columns) const;
  void prepare_row(std::int64_t row, int thread) const;
  void quantise(const float* x, std::byte* to) const;
  std::int64_t stride_for(std::int64_t rows) const;
  int tile_rows() const;
  Range partners_of(Range columns) const { return {columns.first + linear_.weight.rows() / 2, columns.count}; }
  float* multiply(PreparedRows rows, Range columns, float* block) const;
  void add_bias_and_scale(float* y, Range columns) const;
  void activate(float* y, float* factors, Range columns) const;

  const op::Linear& linear_;
  Device& device_;
  const Kernels& kernels_;
  Buffer input_;
  std::vector<std::shared_ptr<const PackedWeight>> pieces_;  // of the weight, each in one encoding
  std::int64_t depth_ = 0;
  bool has_whole_bytes_ = false;
  std::optional<LoadedNorm> norm_;
  std::vector<float> bias_;
  RowFormat x_format_;
  bool reads_in_place_ = false;  // the prologue would only copy
  std::int64_t x_stride_ = 0;    // in bytes
};

}  // namespace windlass::cpu
