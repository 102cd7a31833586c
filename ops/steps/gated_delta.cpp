// Gated DeltaNet, cut into tasks: one key head of one sequence, with the value heads that share it.
//
// A task's channels are its q, its k and then its v. The convolution's last inputs are kept in that order, as
// [key head][token][channel], so no task touches another's state.
#include <cmath>
#include <cstring>

#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

using enum op::GatedDelta::Operand;

constexpr std::int64_t kBlockTokens = 64;  // whose channels stay in the second-level cache

float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

// One layer's pages of one state.
struct StatePages {
  float* pool = nullptr;
  std::int64_t page_floats = 0;
  const std::int32_t* pages = nullptr;

  float* page(std::int64_t index) const { return pool + pages[index] * page_floats; }

  // Calls visit(state's floats, offset within `floats`, count) for each page that `floats` reach.
  template <class Visit>
  void for_pieces(Range floats, const Visit& visit) const {
    for (std::int64_t done = 0; done < floats.count;) {
      const std::int64_t at = floats.first + done;
      const std::int64_t count = std::min(floats.count - done, page_floats - at % page_floats);
      visit(page(at / page_floats) + at % page_floats, done, count);
      done += count;
    }
  }
};

class GatedDeltaStep {
 public:
  GatedDeltaStep(const op::GatedDelta& delta, const Site& site)
      : delta_(delta),
        site_(site),
        kernels_(site.device.kernels),
        group_(delta.value_heads() / delta.key_heads),
        channels_(delta.taps.rows() / delta.key_heads),
        kept_(delta.taps.columns() - 1),
        taps_(taps_by_task()),
        decay_rates_(delta.log_decay.read_floats()),
        step_bias_(delta.step_bias.read_floats()),
        q_gain_(delta.key_size, 1 / static_cast<float>(delta.key_size)),
        k_gain_(delta.key_size, 1 / std::sqrt(static_cast<float>(delta.key_size))),
        norm_(delta.norm) {
    for (float& rate : decay_rates_) rate = std::exp(rate);
    site.device.reserve_thread_scratch((kept_ + kBlockTokens) * channels_ + delta.value_size());
  }

  void operator()(const Extents& extents) const {
    const CacheLayer& layer = site_.device.cache_layout().layer(delta_.layer);
    if (layer.page.state_floats != delta_.page_floats()) {
      throw GraphError("the cache's layer " + std::to_string(delta_.layer) + " does not hold a head's state");
    }
    const auto state = [&](std::int32_t list) {
      return StatePages{reinterpret_cast<float*>(site_.device.cache_pages(layer)), delta_.page_floats(),
                        site_.inputs[kPages].as<std::int32_t>() + list + layer.first_state_page};
    };
    const std::int64_t tasks = site_.input_type(kStates).rows(extents) * delta_.key_heads;
    site_.device.pool.for_each(tasks, [&](std::int64_t index, int thread) {
      const StateRow& row = site_.inputs[kStates].as<StateRow>()[index / delta_.key_heads];
      const Task task{index % delta_.key_heads, state(row.source == StateRow::kZeros ? row.destination : row.source),
                      state(row.destination), site_.device.thread_scratch(thread)};
      if (row.source == StateRow::kZeros) clear(task);
      run(task, {row.first_token, row.tokens});
    });
  }

 private:
  struct Task {
    std::int64_t key_head;
    StatePages source;
    StatePages destination;
    float* rows;  // the inputs kept from earlier tokens, then a block's, then room for one head's gate
  };

  // Where a task's channels lie among those of qkv.
  std::array<Range, 3> channels_of(std::int64_t key_head) const {
    const std::int64_t size = delta_.key_size;
    const std::int64_t values = channels_ - 2 * size;
    return {{{key_head * size, size},
             {(delta_.key_heads + key_head) * size, size},
             {2 * size * delta_.key_heads + key_head * values, values}}};
  }

  // [key head][tap][channel]
  std::vector<float> taps_by_task() const {
    const std::vector<float> stored = delta_.taps.read_floats();
    std::vector<float> taps;
    for (std::int64_t key_head = 0; key_head < delta_.key_heads; ++key_head) {
      for (std::int64_t tap = 0; tap <= kept_; ++tap) {
        for (const auto [first, count] : channels_of(key_head)) {
          for (std::int64_t i = first; i < first + count; ++i) taps.push_back(stored[i * (kept_ + 1) + tap]);
        }
      }
    }
    return taps;
  }

  Range kept_inputs(const Task& task) const {
    return {delta_.value_heads() * delta_.page_floats() + task.key_head * kept_ * channels_, kept_ * channels_};
  }

  void clear(const Task& task) const {
    const std::int64_t matrices = group_ * delta_.page_floats();
    for (const Range floats : {Range{task.key_head * matrices, matrices}, kept_inputs(task)}) {
      task.destination.for_pieces(floats,
                                  [](float* state, std::int64_t, std::int64_t count) { std::fill_n(state, count, 0); });
    }
  }

  void run(Task task, Range tokens) const {
    task.source.for_pieces(kept_inputs(task), [&](const float* state, std::int64_t offset, std::int64_t count) {
      std::copy_n(state, count, task.rows + offset);
    });
    for (std::int64_t done = 0; done < tokens.count; done += kBlockTokens, task.source = task.destination) {
      const Range block{tokens.first + done, std::min(kBlockTokens, tokens.count - done)};
      convolve(task, block);
      for (std::int64_t member = 0; member < group_; ++member) advance(task, member, block);
      std::memmove(task.rows, task.rows + block.count * channels_, kept_ * channels_ * sizeof(float));
    }
    task.destination.for_pieces(kept_inputs(task), [&](float* state, std::int64_t offset, std::int64_t count) {
      std::copy_n(task.rows + offset, count, state);
    });
  }

  // Steps 1 and 2. A token's result replaces the oldest input that it needs.
  void convolve(const Task& task, Range block) const {
    float* input = task.rows + kept_ * channels_;
    for (std::int64_t token = block.first; token < block.first + block.count; ++token) {
      for (const auto [first, count] : channels_of(task.key_head)) {
        input = std::copy_n(site_.inputs[kQkv].as<float>() + token * delta_.taps.rows() + first, count, input);
      }
    }
    const float* taps = &taps_[task.key_head * (kept_ + 1) * channels_];
    const std::int64_t size = delta_.key_size;
    // An RMS norm divides the sum of squares by the size, which the gains make up for.
    const float epsilon = op::GatedDelta::kEpsilon / static_cast<float>(size);
    for (float* row = task.rows; row < task.rows + block.count * channels_; row += channels_) {
      kernels_.convolve(taps, static_cast<int>(kept_ + 1), row, channels_);
      kernels_.normalise({.epsilon = epsilon, .gain = q_gain_.data()}, row, row, size);
      kernels_.normalise({.epsilon = epsilon, .gain = k_gain_.data()}, row + size, row + size, size);
    }
  }

  DeltaRule::Gates gates_of(std::int64_t token, std::int64_t head) const {
    const auto of = [&](int operand) { return site_.inputs[operand].as<float>()[token * delta_.value_heads() + head]; };
    return {.alpha = std::exp(-decay_rates_[head] * softplus(of(kA) + step_bias_[head])),
            .beta = 1 / (1 + std::exp(-of(kB)))};
  }

  // Steps 3 to 5, for one value head.
  void advance(const Task& task, std::int64_t member, Range block) const {
    const std::int64_t head = task.key_head * group_ + member;
    const std::int64_t size = delta_.value_size();
    std::array<DeltaRule::Gates, kBlockTokens> gates;
    for (std::int64_t i = 0; i < block.count; ++i) gates[i] = gates_of(block.first + i, head);
    float* values = task.rows + 2 * delta_.key_size + member * size;
    kernels_.apply_delta_rule({.source = task.source.page(head),
                               .destination = task.destination.page(head),
                               .key_size = delta_.key_size,
                               .value_size = size,
                               .tokens = block.count,
                               .stride = channels_,
                               .q = task.rows,
                               .k = task.rows + delta_.key_size,
                               .v = values,
                               .gates = gates.data()});
    float* gate = task.rows + (kept_ + kBlockTokens) * channels_;
    for (std::int64_t token = block.first; token < block.first + block.count; ++token, values += channels_) {
      const std::int64_t element = (token * delta_.value_heads() + head) * size;
      norm_.apply(kernels_, values, values);
      kernels_.activate(Activation::silu, site_.inputs[kZ].as<float>() + element, gate, size);
      kernels_.multiply(values, gate, values, size);
      site_.outputs[0].write(kernels_, element, size, values);
    }
  }

  const op::GatedDelta& delta_;
  Site site_;
  const Kernels& kernels_;
  std::int64_t group_;     // value heads for each key head
  std::int64_t channels_;  // of one task
  std::int64_t kept_;      // earlier tokens that the convolution reads
  std::vector<float> taps_;
  std::vector<float> decay_rates_;
  std::vector<float> step_bias_;
  std::vector<float> q_gain_;
  std::vector<float> k_gain_;
  LoadedNorm norm_;
};

}  // namespace

Step make_step(const op::GatedDelta& delta, const Site& site) { return GatedDeltaStep(delta, site); }

}  // namespace windlass::cpu
