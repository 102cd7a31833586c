// Gated DeltaNet, in the steps that graph/op.h numbers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/reference/tensor.h"

namespace windlass::reference {
namespace {

using enum op::GatedDelta::Operand;
using Row = std::span<double>;

void make_unit(Row head) {
  const double squares = std::transform_reduce(head.begin(), head.end(), head.begin(), 0.0);
  for (double& value : head) value /= std::sqrt(squares + op::GatedDelta::kEpsilon);
}

// One sequence's state, with a row for each page.
class Recurrence {
 public:
  Recurrence(const op::GatedDelta& op, const Call& call)
      : op_(op),
        call_(call),
        taps_(op.taps.read_floats()),
        log_decay_(op.log_decay.read_floats()),
        step_bias_(op.step_bias.read_floats()),
        state_(op.state_pages(), op.page_floats()) {
    if (call.cache.layer(op.layer).page.state_floats != op.page_floats()) {
      throw GraphError("GatedDelta: the cache's pages do not hold a head's state");
    }
  }

  void load(std::int32_t source) {
    for (std::int64_t i = 0; source != StateRow::kZeros && i < state_.rows(); ++i) {
      std::ranges::copy(call_.cache.read(op_.layer, page(source, i), 0), state_.row(i).begin());
    }
  }

  void store(std::int32_t destination) {
    for (std::int64_t i = 0; i < state_.rows(); ++i)
      call_.cache.write(op_.layer, page(destination, i), 0, state_.row(i));
  }

  // Steps 1 to 4.
  void advance(std::int64_t token) {
    std::vector<double> qkv = convolve(call_.in(kQkv).row(token));
    const auto head = [&](std::int64_t index) { return Row(qkv).subspan(index * op_.key_size, op_.key_size); };
    for (int index = 0; index < 2 * op_.key_heads; ++index) make_unit(head(index));
    const Row values = Row(qkv).last(call_.out().width());
    const std::int64_t width = op_.value_size();
    for (std::int64_t h = 0; h < op_.value_heads(); ++h) {
      const std::int64_t key_head = h / (op_.value_heads() / op_.key_heads);
      const Row q = head(key_head);
      const Row k = head(op_.key_heads + key_head);
      const double beta = activated(Activation::sigmoid, call_.in(kB).row(token)[h]);
      const double step = call_.in(kA).row(token)[h] + step_bias_[h];
      const double softplus = std::max(step, 0.0) + std::log1p(std::exp(-std::abs(step)));
      const double alpha = std::exp(-std::exp(double{log_decay_[h]}) * softplus);
      for (std::int64_t c = 0; c < width; ++c) {
        const auto entry = [&](int i) -> double& { return state_.row(h)[i * width + c]; };
        double error = values[h * width + c];
        for (int i = 0; i < op_.key_size; ++i) error -= (entry(i) *= alpha) * k[i];
        double& out = call_.out().row(token)[h * width + c];
        for (int i = 0; i < op_.key_size; ++i) out += (entry(i) += beta * k[i] * error) * q[i];
        out /= std::sqrt(op_.key_size);
      }
    }
  }

 private:
  std::int64_t page(std::int32_t list, std::int64_t index) const {
    return call_.in(kPages).integer(list + call_.cache.layer(op_.layer).first_state_page + index);
  }

  std::vector<double> convolve(Row x) {
    const std::int64_t kept = op_.taps.columns() - 1;
    std::vector<double> result(x.size());
    for (std::int64_t c = 0; c < std::ssize(x); ++c) {
      const Row tail = Row(state_.data).subspan(op_.value_heads() * op_.page_floats() + c * kept, kept);
      const float* taps = &taps_[c * (kept + 1)];
      result[c] = activated(Activation::silu, std::transform_reduce(tail.begin(), tail.end(), taps, taps[kept] * x[c]));
      if (kept > 0) *std::shift_left(tail.begin(), tail.end(), 1) = x[c];
    }
    return result;
  }

  const op::GatedDelta& op_;
  const Call& call_;
  std::vector<float> taps_;
  std::vector<float> log_decay_;
  std::vector<float> step_bias_;
  Tensor state_;
};

}  // namespace

void compute(const op::GatedDelta& op, const Call& call) {
  for (std::int64_t s = 0; s < call.in(kStates).rows(); ++s) {
    const auto row = call.in(kStates).record<StateRow>(s);
    Recurrence recurrence(op, call);
    recurrence.load(row.source);
    for (int i = 0; i < row.tokens; ++i) recurrence.advance(row.first_token + i);
    recurrence.store(row.destination);
  }
  normalise(op.norm, call.out());
  std::ranges::transform(call.out().data, call.in(kZ).data, call.out().data.begin(),
                         [](double o, double z) { return o * activated(Activation::silu, z); });
}

}  // namespace windlass::reference
