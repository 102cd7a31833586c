#include "model_runner/pooling/pooler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model_runner/model.h"

namespace windlass {
namespace {

void add_scaled(std::span<float> sum, const float* row, float factor) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * row[i];
}

// `pooled` starts as zeros. `first_position` is that of the first of the `count` rows.
void reduce(PoolingMode mode, const float* states, int count, int first_position, std::span<float> pooled) {
  const auto row = [&](int index) { return states + index * pooled.size(); };
  if (mode == PoolingMode::cls || mode == PoolingMode::last || mode == PoolingMode::max) {
    std::copy_n(row(mode == PoolingMode::last ? count - 1 : 0), pooled.size(), pooled.begin());
    for (int index = 1; mode == PoolingMode::max && index < count; ++index) {
      std::transform(pooled.begin(), pooled.end(), row(index), pooled.begin(), std::ranges::max);
    }
    return;
  }
  float total = 0;
  for (int index = 0; index < count; ++index) {
    const auto weight = static_cast<float>(mode == PoolingMode::weighted_mean ? first_position + index + 1 : 1);
    add_scaled(pooled, row(index), weight);
    total += weight;
  }
  if (mode == PoolingMode::mean_sqrt_length) total = std::sqrt(total);
  for (float& value : pooled) value /= total;
}

std::vector<float> read_transposed(const Weight& weight) {
  const std::vector<float> rows = weight.read_floats();
  std::vector<float> columns(rows.size());
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    columns[i % weight.columns() * weight.rows() + i / weight.columns()] = rows[i];
  }
  return columns;
}

}  // namespace

Pooler::Pooler(const Pooling& pooling, Program& text) : pooling_(pooling), text_(text) {
  for (const DenseLayer& layer : pooling.head) {
    head_.push_back({.columns = read_transposed(layer.weight),
                     .bias = layer.bias ? layer.bias.read_floats() : std::vector<float>(layer.weight.rows()),
                     .tanh = layer.tanh});
  }
}

void Pooler::submit(const Plan& plan, StepInputs& decoder_inputs, const Extents& bounds) {
  std::vector<Rows> rows = choose_rows(plan);
  inputs_.assign({{port::kLogitRows, bytes_of(rows_)}});
  Run run = pooling_.is_encoder ? encoder_run(plan, bounds) : decoder_inputs.build(plan, bounds);
  for (const NamedBytes& input : run.inputs) {
    if (input.name != port::kLogitRows) inputs_.push_back(input);
  }
  run.inputs = inputs_;
  run.extents[Symbol::rows] = std::ssize(rows_);
  text_.enqueue(run);
  steps_.push_back(std::move(rows));
}

std::vector<Pooler::Rows> Pooler::choose_rows(const Plan& plan) {
  std::vector<Rows> chosen;
  rows_.clear();
  int end = 0;
  for (const Chunk& chunk : plan.chunks) {
    end += chunk.count;
    if (chunk.pooling == nullptr) continue;
    const bool last_alone = pooling_.modes == std::vector{PoolingMode::last};
    const int first = last_alone ? end - 1 : end - chunk.count + chunk.pooling->first_pooled;
    chosen.push_back(pooling_.picks_rows() ? Rows{static_cast<int>(rows_.size()), 1}
                                           : Rows{first, end - first, chunk.pooling->first_pooled});
    rows_.push_back(first);
  }
  if (!pooling_.picks_rows()) {
    rows_.resize(end);
    std::iota(rows_.begin(), rows_.end(), 0);
  }
  return chosen;
}

Run Pooler::encoder_run(const Plan& plan, const Extents& bounds) {
  tokens_.clear();
  positions_.clear();
  types_.clear();
  segments_.clear();
  for (const Chunk& chunk : plan.chunks) {
    segments_.push_back({static_cast<std::int32_t>(tokens_.size()), chunk.count});
    tokens_.insert(tokens_.end(), chunk.tokens.begin(), chunk.tokens.end());
    int position = pooling_.padding_token.value_or(-1);
    for (const TokenId token : chunk.tokens) positions_.push_back(token == pooling_.padding_token ? token : ++position);
    const int second_text = chunk.pooling->second_text;
    types_.resize(types_.size() + (second_text == 0 ? chunk.count : second_text), 0);
    types_.resize(tokens_.size(), 1);
  }
  inputs_.insert(inputs_.end(), {{port::kTokens, bytes_of(tokens_)},
                                 {port::kPositions, bytes_of(positions_)},
                                 {port::kTokenTypes, bytes_of(types_)},
                                 {port::kSegments, bytes_of(segments_)}});
  Run run{.extents = bounds, .inputs = {}};
  run.extents[Symbol::tokens] = std::ssize(tokens_);
  run.extents[Symbol::sequences] = std::ssize(segments_);
  return run;
}

std::vector<std::vector<float>> Pooler::collect() {
  const std::vector<Rows> step = std::move(steps_.front());
  steps_.pop_front();
  const auto* states = reinterpret_cast<const float*>(text_.collect().front().data());
  std::vector<std::vector<float>> vectors;
  vectors.reserve(step.size());
  for (const Rows& rows : step) vectors.push_back(pool(states + std::int64_t{rows.first} * pooling_.state_width, rows));
  return vectors;
}

std::vector<float> Pooler::pool(const float* states, const Rows& rows) const {
  const std::size_t width = pooling_.state_width;
  std::vector<float> x(pooling_.modes.size() * width);
  for (std::size_t index = 0; index < pooling_.modes.size(); ++index) {
    reduce(pooling_.modes[index], states, rows.count, rows.first_position, std::span(x).subspan(index * width, width));
  }
  for (const Dense& layer : head_) {
    std::vector<float> y = layer.bias;
    for (std::size_t column = 0; column < x.size(); ++column)
      add_scaled(y, &layer.columns[column * y.size()], x[column]);
    if (layer.tanh) std::ranges::transform(y, y.begin(), [](float value) { return std::tanh(value); });
    x = std::move(y);
  }
  return x;
}

void Pooler::abandon() {
  while (!steps_.empty()) collect();
}

}  // namespace windlass
