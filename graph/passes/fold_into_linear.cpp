// The passes that move a neighbouring op into a Linear's prologue or epilogue.
#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"
#include "graph/pattern.h"

namespace windlass::passes {
namespace {

using namespace pattern;

Value fold_plain_activation(const Value& value, Rewriter& rewriter) {
  const auto* applied = value.node->as<op::Activate>();
  auto linear = applied ? sole_linear(value.node->inputs.front(), rewriter) : std::nullopt;
  if (!linear || !linear->has_no_epilogue()) return {};
  linear->op.activation = applied->function;
  return rewriter.accept_if_supported(linear->build_as(value.dtype()));
}

Value fold_gate(const Value& value, Rewriter& rewriter) {
  Value activated;
  Value plain;
  const auto is_gate = [&] {
    const auto& gate = *activated.node->as<op::Linear>();
    return gate.activation != Activation::none && !gate.gated && !activated.node->inputs[op::Linear::kResidual];
  };
  if (!matches(value, named(activated, is<op::Linear>()) * named(plain, is<op::Linear>()), is_gate)) return {};
  auto gate = sole_linear(activated, rewriter);
  const auto up = sole_linear(plain, rewriter);
  if (!gate || !up || !up->has_no_epilogue()) return {};
  if (!can_stack(*gate, *up) || activated.shape() != plain.shape()) {
    return rewriter.decline("the gate and its partner differ in input or encoding");
  }
  stack(gate->op, up->op);
  gate->op.gated = true;
  return rewriter.accept_if_supported(gate->build_as(value.dtype()));
}

// Whether `table` is f32 [rows, 1, ..., pairs] beside x [rows, ...].
bool has_one_row_a_token(const Value& table, const Value& x, const op::Rope& rope) {
  Shape expected(x.shape().size(), Dim{1});
  expected.front() = x.shape().front();
  expected.back() = rope.rotated_width / 2;
  return table.type() == TensorType{DType::f32, expected};
}

// The Linear's outputs with its input's norm as a prologue, or none.
std::vector<Value> with_norm_folded(const Node& node, Rewriter& rewriter) {
  LinearParts linear(node);
  const Value normalised = linear.operands.x;
  if (rewriter.is_shared(normalised)) {
    rewriter.decline("the normalised values have other readers");
    return {};
  }
  linear.op.norm = *normalised.node->as<op::Norm>();
  linear.operands.x = normalised.node->inputs.front();
  const std::vector<Value> outputs = linear.build();
  return rewriter.accept_if_supported(outputs.front()) ? outputs : std::vector<Value>{};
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
    return value.node->as<op::Multiply>() ? fold_gate(value, rewriter) : fold_plain_activation(value, rewriter);
  });
}

Graph fold_residual(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value product;
    Value residual;
    const auto has_room = [&] {
      const LinearParts parts(*product.node);
      return !parts.operands.residual && !parts.op.rope && !rewriter.is_shared(product) &&
             product.shape() == residual.shape() && is_float(residual.dtype());
    };
    if (!matches(value, named(product, is<op::Linear>()) + any(residual), has_room)) return {};
    auto linear = sole_linear(product, rewriter);
    if (!linear) return {};
    linear->operands.residual = residual;
    return rewriter.accept_if_supported(linear->build_as(value.dtype()));
  });
}

Graph fold_rope(const Graph& graph, Rewriter& rewriter) {
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    Value x;
    Angles tables;
    if (!matches(value, is<op::Rope>(any(x), any(tables.cos), any(tables.sin)))) return {};
    auto linear = sole_linear(rewriter.under_private_reshapes(x), rewriter);
    if (!linear || !linear->has_no_epilogue()) return rewriter.decline("RoPE does not directly follow a projection");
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
    if (!linear || !(linear->has_no_epilogue() || linear->op.rope) ||
        linear->operands.x.shape().front() != x.shape().front()) {
      return rewriter.decline("the write does not directly follow a projection");
    }
    linear->op.sections.front().cache = *value.node->as<op::CacheWrite>();
    linear->operands.slots = slots;
    return rewriter.accept_if_supported(linear->build().front());
  });
}

Graph fold_norm(const Graph& graph, Rewriter& rewriter) {
  std::vector<Value> outputs;  // a node's outputs are visited one after another
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    if (!matches(value, is<op::Linear>(is<op::Norm>())) || value.node->as<op::Linear>()->norm) return {};
    if (value.index == 0) outputs = with_norm_folded(*value.node, rewriter);
    return outputs.empty() ? Value{} : outputs[value.index];
  });
}

}  // namespace windlass::passes
