// The three ops of a mixture of experts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/reference/tensor.h"

namespace windlass::reference {
namespace {

std::vector<double> scores_of(Scoring scoring, std::span<const double> logits) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (scoring == Scoring::sigmoid) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
    return scores;
  }
  const double largest = std::ranges::max(logits);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
  return scores;
}

// Indices, of the largest key first. NaN is as small as can be.
std::vector<int> ranking(const std::vector<double>& keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int i) { return std::isnan(keys[i]) ? -HUGE_VAL : keys[i]; });
  return order;
}

op::Linear product_of(const op::ExpertLinear& op, int expert) {
  const auto rows_of = [&](const Weight& all) {
    const auto part = [&](int index) { return all.slice_rows(index * op.width(), op.width()); };
    return op.product.gated ? Weight::stack(std::array{part(expert), part(op.experts + expert)}) : part(expert);
  };
  op::Linear own = op.product;
  own.weight = rows_of(own.weight);
  if (own.bias) own.bias = rows_of(own.bias);
  return own;
}

}  // namespace

void compute(const op::Route& op, const Call& call) {
  const std::vector<float> bias = op.bias ? op.bias.read_floats() : std::vector<float>{};
  const std::vector<float> scales =
      op.expert_scales ? op.expert_scales.read_floats() : std::vector<float>(call.in().width(), 1);
  for (std::int64_t r = 0; r < call.in().rows(); ++r) {
    const std::span<const double> logits = call.in().row(r);
    const std::vector<double> scores = scores_of(op.scoring, logits);
    std::vector<double> keys(logits.begin(), logits.end());
    if (op.bias) std::ranges::transform(scores, bias, keys.begin(), std::plus{});
    const std::vector<int> order = ranking(keys);
    double total = 0;
    for (int j = 0; j < op.top_k; ++j) total += scores[order[j]];
    for (int j = 0; j < op.top_k; ++j) {
      call.out(0).row(r)[j] = order[j];
      call.out(1).row(r)[j] = scores[order[j]] / (op.normalise ? total : 1) * op.scale * scales[order[j]];
    }
    if (call.inputs.size() == 1) continue;
    call.out(0).row(r)[op.top_k] = static_cast<double>(logits.size());
    call.out(1).row(r)[op.top_k] = scores_of(Scoring::sigmoid, call.in(1).row(r)).front();
  }
}

void compute(const op::ExpertLinear& op, const Call& call) {
  const std::int64_t choices_a_row = call.out().rows() / call.in().rows();
  std::map<int, std::vector<std::int64_t>> rows_of;
  for (std::int64_t r = 0; r < call.out().rows(); ++r) {
    const auto expert = static_cast<int>(call.in(op::ExpertLinear::kChoices).integer(r));
    if (expert < 0 || expert >= op.experts) throw GraphError("there is no expert " + std::to_string(expert));
    rows_of[expert].push_back(r);
  }
  for (const auto& [expert, rows] : rows_of) {
    Tensor x(std::ssize(rows), call.in().width());
    for (int i = 0; i < x.rows(); ++i) std::ranges::copy(call.in().row(rows[i] / choices_a_row), x.row(i).begin());
    Tensor y = product(product_of(op, expert), std::move(x), call.rounds_codes);
    for (int i = 0; i < y.rows(); ++i) std::ranges::copy(y.row(i), call.out().row(rows[i]).begin());
  }
}

void compute(const op::ExpertSum& op, const Call& call) {
  using enum op::ExpertSum::Operand;
  const std::int64_t top_k = call.in(kWeights).width();
  for (std::int64_t r = 0; r < call.out().rows(); ++r) {
    for (std::int64_t c = 0; c < call.out().width(); ++c) {
      double& sum = call.out().row(r)[c];
      for (std::int64_t j = 0; j < top_k; ++j) {
        sum += call.in(kWeights).row(r)[j] * rounded(op.precision, call.in(kY).row(top_k * r + j)[c]);
      }
      if (call.inputs[kResidual]) sum += call.in(kResidual).row(r)[c];
    }
  }
}

}  // namespace windlass::reference
