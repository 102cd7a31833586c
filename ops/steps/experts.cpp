// A mixture of experts. A row's arithmetic is the same whichever rows share its expert.
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/steps/projection.h"

namespace windlass::cpu {
namespace {

void score(const Kernels& kernels, Scoring scoring, const float* logits, float* scores, std::int64_t count) {
  if (scoring == Scoring::sigmoid) {
    std::transform(logits, logits + count, scores, [](float logit) { return 1 / (1 + std::exp(-logit)); });
    return;
  }
  const float total = kernels.exponentiate(logits, kernels.largest(logits, count), 1, scores, count).sum;
  kernels.scale(scores, 1 / total, scores, count);
}

// The indices of the largest keys, best first. A later key must be strictly larger to go ahead, and NaN never does.
void choose(std::span<const float> keys, std::span<std::int32_t> choices) {
  const auto key = [&](std::int32_t index) { return std::isnan(keys[index]) ? -INFINITY : keys[index]; };
  for (std::int32_t index = 0; index < std::ssize(keys); ++index) {
    std::int64_t place = std::min<std::int64_t>(index, std::ssize(choices));
    for (; place > 0 && key(index) > key(choices[place - 1]); --place) {
      if (place < std::ssize(choices)) choices[place] = choices[place - 1];
    }
    if (place < std::ssize(choices)) choices[place] = index;
  }
}

// Sorts the choices by expert, then runs the strips of every expert as one job.
class ExpertLinearStep {
 public:
  ExpertLinearStep(const op::ExpertLinear& mixture, const Site& site)
      : site_(site),
        projection_(mixture.product, site),
        width_(mixture.width()),
        panel_width_(site.device.kernels.panel_width),
        ends_(mixture.experts),
        sorted_(site.node.outputs[0].rows(site.bounds)),
        gathered_(site.device.pool.size()) {
    const std::int64_t block_floats = projection_.most_block_rows() * projection_.row_bytes() / sizeof(float);
    site.device.reserve_thread_scratch(projection_.scratch_size() + block_floats);
  }

  void operator()(const Extents& extents) {
    const std::int64_t rows = site_.input_type(0).rows(extents);
    const std::int64_t choices = site_.node.outputs[0].rows(extents);
    choices_a_row_ = choices / rows;
    projection_.prepare({0, rows});
    list_blocks({site_.inputs[op::ExpertLinear::kChoices].as<std::int32_t>(), static_cast<std::size_t>(choices)});
    std::ranges::fill(gathered_, nullptr);
    const bool few_rows_each = choices <= kMostStreamedRows * std::ssize(blocks_);
    few_rows_each ? run_streamed() : run_strips();
  }

 private:
  // Some of the choices of one expert.
  struct Block {
    std::int64_t expert = 0;
    Range choices;  // within `sorted_`
  };

  void list_blocks(std::span<const std::int32_t> choices) {
    std::ranges::fill(ends_, 0);
    for (const std::int32_t expert : choices) ++ends_.at(expert);
    blocks_.clear();
    for (std::int64_t expert = 0, begin = 0; expert < std::ssize(ends_); ++expert) {
      const std::int64_t count = std::exchange(ends_[expert], begin);
      const std::int64_t step = count > 0 ? projection_.block_rows(count) : 0;
      for (std::int64_t first = 0; first < count; first += step) {
        blocks_.push_back({expert, {begin + first, std::min(step, count - first)}});
      }
      begin += count;
    }
    for (std::int32_t i = 0; i < std::ssize(choices); ++i) sorted_[ends_[choices[i]]++] = i;
  }

  // With few rows an expert, memory is the limit, and long runs of panels draw the most from it.
  void run_streamed() {
    const std::int64_t panels = ceil_div(width_, panel_width_);
    site_.device.pool.for_runs(std::ssize(blocks_) * panels, projection_.shortest_run(),
                               [&](std::int64_t first, std::int64_t count, int thread) {
                                 for (const std::int64_t end = first + count; first < end; first += count) {
                                   const Block& block = blocks_[first / panels];
                                   const bool streams = block.choices.count <= kMostStreamedRows;
                                   count =
                                       std::min({end - first, panels - first % panels,
                                                 streams ? Projection::kMostStreamedPanels : Projection::kMostPanels});
                                   run_strip(block, {first % panels, count}, thread);
                                 }
                               });
  }

  void run_strips() {
    const std::int64_t panels = ceil_div(width_, panel_width_);
    const std::int64_t step = projection_.strip_panels(std::ssize(blocks_) * panels);
    const std::int64_t strips = ceil_div(panels, step);
    site_.device.pool.for_each(std::ssize(blocks_) * strips, [&](std::int64_t task, int thread) {
      run_strip(blocks_[task / strips], {task % strips * step, step}, thread);
    });
  }

  // A thread usually goes on to the same block's next strip, and then has the rows already.
  PreparedRows gather(const Block& block, int thread) {
    const auto row = [&](std::int64_t i) {
      return projection_.prepared({sorted_[block.choices.first + i] / choices_a_row_, 1});
    };
    if (block.choices.count == 1) return row(0);
    auto* rows = reinterpret_cast<std::byte*>(site_.device.thread_scratch(thread) + projection_.scratch_size());
    if (std::exchange(gathered_[thread], &block) != &block) {
      const std::int64_t bytes = projection_.row_bytes();
      for (std::int64_t i = 0; i < block.choices.count; ++i) std::memcpy(rows + i * bytes, row(i).x, bytes);
    }
    return {rows, block.choices.count};
  }

  void run_strip(const Block& block, Range panels, int thread) {
    const std::int64_t first = panels.first * panel_width_;
    const Range columns{block.expert * width_ + first, std::min(panels.count * panel_width_, width_ - first)};
    projection_.run(gather(block, thread), columns, thread, [&](std::int64_t row, const float* y, float*) {
      site_.outputs[0].write(site_.device.kernels, sorted_[block.choices.first + row] * width_ + first, columns.count,
                             y);
    });
  }

  Site site_;
  Projection projection_;
  std::int64_t width_;
  std::int64_t panel_width_;
  std::int64_t choices_a_row_ = 1;
  std::vector<std::int64_t> ends_;    // of each expert's choices in `sorted_`
  std::vector<std::int32_t> sorted_;  // rows of the output
  std::vector<Block> blocks_;
  std::vector<const Block*> gathered_;  // the block whose rows each thread holds
};

}  // namespace

Step make_step(const op::Route& router, const Site& site) {
  const std::int64_t experts = site.input_type(0).width();
  site.device.reserve_thread_scratch(2 * experts);
  return [site, &router, experts, bias = router.bias ? router.bias.read_floats() : std::vector<float>(),
          scales = router.expert_scales ? router.expert_scales.read_floats()
                                        : std::vector<float>(experts, 1)](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    site.device.pool.for_rows(
        site.input_type(0).rows(extents), experts * router.top_k, [&](std::int64_t row, int thread) {
          const float* logits = site.inputs[0].as<float>() + row * experts;
          float* scores = site.device.thread_scratch(thread);
          float* biased = scores + experts;
          score(kernels, router.scoring, logits, scores, experts);
          if (router.bias) kernels.add(scores, bias.data(), biased, experts);
          const bool has_shared = site.inputs.size() > 1;
          const std::int64_t first = row * (router.top_k + int{has_shared});
          const std::span choices(site.outputs[0].as<std::int32_t>() + first, router.top_k);
          choose(std::span(router.bias ? biased : logits, experts), choices);
          float total = 0;
          for (const std::int32_t expert : choices) total += scores[expert];
          std::ranges::transform(choices, site.outputs[1].as<float>() + first, [&](std::int32_t expert) {
            return scores[expert] / (router.normalise ? total : 1) * router.scale * scales[expert];
          });
          if (!has_shared) return;
          site.outputs[0].as<std::int32_t>()[first + router.top_k] = static_cast<std::int32_t>(experts);
          site.outputs[1].as<float>()[first + router.top_k] = 1 / (1 + std::exp(-site.inputs[1].as<float>()[row]));
        });
  };
}

Step make_step(const op::ExpertLinear& mixture, const Site& site) { return ExpertLinearStep(mixture, site); }

Step make_step(const op::ExpertSum& sum, const Site& site) {
  using enum op::ExpertSum::Operand;
  const std::int64_t width = site.input_type(kY).width();
  const std::int64_t top_k = site.input_type(kWeights).width();
  site.device.reserve_thread_scratch(2 * width);
  return [site, precision = sum.precision, width, top_k](const Extents& extents) {
    const Kernels& kernels = site.device.kernels;
    site.device.pool.for_rows(site.input_type(kWeights).rows(extents), top_k * width,
                              [&](std::int64_t row, int thread) {
                                const Buffer& y = site.inputs[kY];
                                float* term = site.device.thread_scratch(thread);
                                float* total = site.outputs[0].target(row * width, term + width);
                                std::fill_n(total, width, 0.0F);
                                for (std::int64_t choice = row * top_k; choice < (row + 1) * top_k; ++choice) {
                                  kernels.widen(y.at(choice * width), y.type, term, width);
                                  kernels.round_to(precision, term, width);
                                  kernels.scale(term, site.inputs[kWeights].as<float>()[choice], term, width);
                                  kernels.add(total, term, total, width);
                                }
                                if (const Buffer& residual = site.inputs[kResidual]) {
                                  kernels.add(total, residual.read(kernels, row * width, width, term), total, width);
                                }
                                site.outputs[0].write(kernels, row * width, width, total);
                              });
  };
}

}  // namespace windlass::cpu
