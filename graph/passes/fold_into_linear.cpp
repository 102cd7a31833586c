// The passes that move a neighbouring op into a Linear's epilogue.
#include <algorithm>

#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"
#include "graph/pattern.h"

namespace windlass::passes {
namespace {

using namespace pattern;

Value fold_plain_activation(const Value& value, Rewriter& rewriter) {
  const auto* applied = value.node->as<op::Activate>();
  auto linear = applied ? sole_product(value.node->inputs.front(), rewriter) : std::nullopt;
  if (!linear || !linear->has_no_epilogue()) return {};
  linear->op.activation = applied->function;
  return rewriter.accept_if_supported(linear->build_as(value.dtype()));
}

// The two products as one, if nothing else reads them.
Value join_gate(LinearParts gate, const Value& partner, DType type, Rewriter& rewriter) {
  const auto up = sole_product(partner, rewriter);
  if (!up || !up->has_no_epilogue() || gate.op.weight.rows() != up->op.weight.rows()) return {};
  if (!can_stack(gate, *up)) return rewriter.decline("the gate and its partner differ in input or encoding");
  stack(gate.op, up->op);
  gate.op.gated = true;
  return rewriter.accept_if_supported(gate.build_as(type));
}

Value fold_gate(const Value& value, Rewriter& rewriter) {
  Value activated;
  Value plain;
  const auto is_gate = [&] {
    if (!product_of(*activated.node) || !product_of(*plain.node)) return false;
    const LinearParts gate(*activated.node);
    return gate.op.activation != Activation::none && !gate.op.gated && !gate.operands.residual && !gate.operands.factor;
  };
  if (!matches(value, any(activated) * any(plain), is_gate)) return {};
  const auto gate = sole_product(activated, rewriter);
  return gate ? join_gate(*gate, plain, value.dtype(), rewriter) : Value{};
}

// activation(min(gate, limit)) * (clamp(partner, -limit, limit) + 1)
Value fold_limited_gate(const Value& value, Rewriter& rewriter) {
  Value activated;
  Value capped;
  Value clamped;
  Value shifted;
  Value one;
  const auto is_limited = [&] {
    const auto [low, limit] = *capped.node->as<op::Clamp>();
    const op::Clamp& within = *clamped.node->as<op::Clamp>();
    return low <= op::Clamp{}.low && limit > 0 && within.low == -limit && within.high == limit && scalar_of(one) == 1 &&
           activated.shape() == value.shape() &&
           std::ranges::none_of(std::array{activated, capped, clamped, shifted},
                                [&](const Value& part) { return rewriter.is_shared(part); });
  };
  const Pattern gate_side = named(activated, is<op::Activate>(named(capped, is<op::Clamp>())));
  if (!matches(value, gate_side * named(shifted, named(clamped, is<op::Clamp>()) + any(one)), is_limited)) return {};
  auto gate = sole_product(capped.node->inputs.front(), rewriter);
  if (!gate || !gate->has_no_epilogue()) return {};
  gate->op.activation = activated.node->as<op::Activate>()->function;
  gate->op.gate_limit = capped.node->as<op::Clamp>()->high;
  return join_gate(*gate, clamped.node->inputs.front(), value.dtype(), rewriter);
}

// Whether `table` is f32 [rows, 1, ..., pairs] beside x [rows, ...].
bool has_one_row_a_token(const Value& table, const Value& x, const op::Rope& rope) {
  Shape expected(x.shape().size(), Dim{1});
  expected.front() = x.shape().front();
  expected.back() = rope.rotated_width / 2;
  return table.type() == TensorType{DType::f32, expected};
}

}  // namespace

Graph fold_bias(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) {
    const Value biased = with_bias_folded(value, rewriter);
    return biased ? rewriter.accept(biased) : Value{};
  });
}

Graph fold_activation(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) {
    if (!value.node->as<op::Multiply>()) return fold_plain_activation(value, rewriter);
    const Value limited = fold_limited_gate(value, rewriter);
    return limited ? limited : fold_gate(value, rewriter);
  });
}

Graph fold_head_norm(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    const auto* norm = value.node->as<op::Norm>();
    if (!norm || value.type().rank() < 3 || value.node->inputs[1]) return {};
    auto linear = sole_linear(rewriter.under_private_reshapes(value.node->inputs.front()), rewriter);
    if (!linear || !linear->has_no_epilogue() || linear->operands.x.shape().front() != value.shape().front()) {
      return rewriter.decline("the norm does not directly follow a projection");
    }
    if (norm->kind != NormKind::rms || norm->shift) return rewriter.decline("the norm is not a plain RMS norm");
    linear->op.head_size = value.type().width();
    linear->op.sections.front().head_norm = *norm;
    const Value normalised = rewriter.accept_if_supported(linear->build_as(value.dtype()));
    return normalised ? reshaped(normalised, value.shape()) : Value{};
  });
}

Graph fold_rope(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value x;
    Angles tables;
    if (!matches(value, is<op::Rope>(any(x), any(tables.cos), any(tables.sin)))) return {};
    auto linear = sole_linear(rewriter.under_private_reshapes(x), rewriter);
    if (!linear || !linear->works_only_on_heads() || linear->op.rope) {
      return rewriter.decline("RoPE does not directly follow a projection");
    }
    if (linear->op.sections.front().head_norm && linear->op.head_size != x.type().width()) {
      return rewriter.decline("RoPE and the norm before it differ in head size");
    }
    const op::Rope& rope = *value.node->as<op::Rope>();
    const Dim rows = linear->operands.x.shape().front();
    if (x.shape().front() != rows || !has_one_row_a_token(tables.cos, x, rope)) {
      return rewriter.decline("the tables are not f32 with one value for each token and pair");
    }
    linear->op.rope = rope;
    linear->op.head_size = x.type().width();
    linear->op.sections.front().rotated = true;
    const Shape table{rows, rope.table_width};
    linear->operands.angles = {reshaped(tables.cos, table), reshaped(tables.sin, table)};
    const Value rotated = rewriter.accept_if_supported(linear->build_as(value.dtype()));
    return rotated ? reshaped(rotated, value.shape()) : Value{};
  });
}

Graph fold_cache_write(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value x;
    Value slots;
    if (!matches(value, is<op::CacheWrite>(any(x), any(slots)))) return {};
    auto linear = sole_linear(rewriter.under_private_reshapes(x), rewriter);
    if (!linear || !linear->works_only_on_heads() || linear->operands.x.shape().front() != x.shape().front()) {
      return rewriter.decline("the write does not directly follow a projection");
    }
    linear->op.sections.front().cache = *value.node->as<op::CacheWrite>();
    linear->operands.slots = slots;
    return rewriter.accept_if_supported(linear->build().front());
  });
}

}  // namespace windlass::passes
