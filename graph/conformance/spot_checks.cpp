#include "graph/conformance/spot_checks.h"

#include <algorithm>
#include <utility>

#include "graph/conformance/trial.h"

namespace windlass {
namespace {

using conformance::Trial;
using Kind = SpotCheck::Kind;

constexpr int kFewRows = 40;
constexpr int kRowsOfATile = 100;
constexpr int kManyRows = 150;
constexpr std::int64_t kHidden = 384;
constexpr std::int64_t kInner = 256;

op::Linear gated(op::Linear product) {
  product.activation = Activation::silu;
  product.gated = true;
  return product;
}

bool is_fp8(const SpotCheck& check) { return check.weights.coding && check.weights.coding->levels == Levels::fp8; }

// One that no rounding of activations changes.
Value operand(Trial& trial, const SpotCheck& check, std::int64_t columns) {
  return is_fp8(check) ? trial.fp8_activations(Symbol::tokens, columns)
                       : trial.exact_activations(Symbol::tokens, columns);
}

// FP8 tensor cores take weights as they are, where the other kernels and the reference round them to 16 bits. They
// agree if scales are powers of two, so each group here spans FP8's range times one of those.
op::Linear projection(Trial& trial, const SpotCheck& check, std::int64_t rows, std::int64_t columns) {
  if (!is_fp8(check)) return trial.projection(trial.matrix(rows, columns, check.weights));
  std::vector<float> values = trial.normal(rows * columns, 0, 0.25F);
  float scale = 0;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const bool begins_group = i % columns % check.weights.coding->group == 0;
    if (begins_group) scale = 0.5F / static_cast<float>(1 << trial.random()() % 3);
    values[i] = scale * (begins_group ? 1.75F : std::clamp(values[i], -1.75F, 1.75F));
  }
  return trial.projection(Weight::from_values("matrix", rows, columns, check.weights, std::move(values)));
}

void check_linear(Trial& trial, const SpotCheck& check) {
  const op::Linear up = gated(projection(trial, check, 2 * kInner, kHidden));
  const op::Linear down = projection(trial, check, kHidden, kInner);
  const Dim tokens = trial.size(Symbol::tokens, check.rows);
  trial.check({fused_linear(up, {operand(trial, check, kHidden)}).front(),
               fused_linear(down, {operand(trial, check, kInner), trial.floats({tokens, kHidden})}).front()},
              up.precision);
}

void check_experts(Trial& trial, const SpotCheck& check) {
  constexpr int kExperts = 4;
  const op::Linear up = gated(projection(trial, check, kExperts * kInner, kInner));
  const Dim tokens = trial.size(Symbol::tokens, check.rows);
  const Routing routing = route({.top_k = 2, .normalise = true}, trial.floats({tokens, kExperts}));
  const Value y = fused_expert_linear({kExperts, up}, operand(trial, check, kInner), routing.choices);
  trial.check({expert_sum({DType::f32}, y, routing.weights)}, up.precision);
}

void run(Trial& trial, const SpotCheck& check) {
  switch (check.kind) {
    case Kind::linear: check_linear(trial, check); break;
    case Kind::experts: check_experts(trial, check); break;
    case Kind::attention: spot_check_attention(trial, check); break;
    case Kind::segments: spot_check_segments(trial, check); break;
    case Kind::recurrence: spot_check_recurrence(trial, check); break;
    case Kind::sampling: spot_check_sampling(trial); break;
  }
}

CheckResult try_once(Backend& backend, const SpotCheck& check) {
  return conformance::run_check(backend, {check.name(), [&](Trial& trial) { run(trial, check); }});
}

SpotCheck of_heads(Kind kind, const Node& node, DType precision) {
  const TensorType& out = node.outputs.front();
  const auto heads = static_cast<int>(out.size(1));
  return {.kind = kind,
          .weights = Encoding{precision},
          .heads = heads,
          .kv_heads = heads,
          .head_size = static_cast<int>(out.width())};
}

}  // namespace

std::string SpotCheck::name() const {
  constexpr std::array kKinds{"linear", "experts", "attention", "segments", "gated_delta", "sample"};
  std::string name = kKinds[static_cast<std::size_t>(kind)];
  if (kind == Kind::sampling) return name;
  if (heads > 0) name += "/" + std::to_string(heads) + ":" + std::to_string(kv_heads) + "x" + std::to_string(head_size);
  for (const auto& [has, part] :
       {std::pair{has_window, "/window"}, {has_sinks, "/sinks"}, {has_gate, "/gate"}, {has_fp8_cache, "/fp8_cache"}}) {
    if (has) name += part;
  }
  return conformance::named(name, weights) + "/" + std::to_string(rows);
}

std::vector<SpotCheck> spot_checks_for(const Graph& graph, bool has_fp8_cache) {
  std::map<std::string, SpotCheck> checks;
  const auto add = [&](SpotCheck check, std::initializer_list<int> row_counts) {
    for (const int rows : row_counts) {
      check.rows = rows;
      checks.emplace(check.name(), check);
    }
  };
  for (const NodePtr& node : graph.nodes()) {
    if (const auto* product = node->as<op::Linear>()) {
      add({.kind = Kind::linear, .weights = product->weight.encoding()}, {1, kFewRows, kRowsOfATile, kManyRows});
    } else if (const auto* stacked = node->as<op::ExpertLinear>()) {
      add({.kind = Kind::experts, .weights = stacked->product.weight.encoding()}, {1, kManyRows});
    } else if (const auto* paged = node->as<op::PagedAttention>()) {
      SpotCheck check = of_heads(Kind::attention, *node, paged->precision);
      check.kv_heads = paged->kv_heads;
      check.has_window = paged->window > 0;
      check.has_sinks = static_cast<bool>(paged->sinks);
      check.has_gate = static_cast<bool>(node->inputs[op::PagedAttention::kGate]);
      check.has_fp8_cache = has_fp8_cache;
      add(check, {1, kManyRows});
      // A decoder's sampler comes next, and its kernels are then built beside these.
      add({.kind = Kind::sampling}, {1});
    } else if (const auto* dense = node->as<op::SegmentAttention>()) {
      add(of_heads(Kind::segments, *node, dense->precision), {kManyRows});
    } else if (const auto* delta = node->as<op::GatedDelta>()) {
      add({.kind = Kind::recurrence,
           .weights = Encoding{node->outputs.front().dtype},
           .heads = 2,
           .kv_heads = 1,
           .head_size = delta->key_size},
          {kManyRows});
    }
  }
  std::vector<SpotCheck> listed;
  listed.reserve(checks.size());
  for (const auto& [name, check] : checks) listed.push_back(check);
  return listed;
}

CheckResult run_spot_check(Backend& backend, const SpotCheck& check) {
  CheckResult result = try_once(backend, check);
  if (!result.is_wrong()) return result;
  const char* separator = "; it ran ";
  for (const KernelTime& kernel : backend.profile([&] { try_once(backend, check); }))
    result.failure += std::exchange(separator, ", ") + kernel.name;
  return result;
}

}  // namespace windlass
