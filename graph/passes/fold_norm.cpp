// A norm becomes the prologue of every product that reads it, or of none.
#include <algorithm>

#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

std::vector<Value> with_norm_folded(const Node& product) {
  LinearParts linear(product);
  const Node& norm = *product.inputs.front().node;
  linear.op.norm = *norm.as<op::Norm>();
  linear.operands.x = norm.inputs.front();
  return linear.build();
}

bool can_fold(const Graph& graph, const Value& normalised, Rewriter& rewriter) {
  if (normalised.node->inputs[1]) return false;  // a prologue has no residual
  const auto has_room = [&](const NodePtr& reader) {
    const op::Linear* product = product_of(*reader);
    return product != nullptr && !product->norm && reader->inputs.front() == normalised &&
           std::ranges::count(reader->inputs, normalised) == 1;
  };
  const auto is_supported = [&](const NodePtr& reader) {
    return rewriter.supported(with_norm_folded(*reader).front());
  };
  if (graph.is_output(normalised) || !std::ranges::all_of(graph.users(normalised), has_room)) {
    rewriter.decline("the normalised values have other readers");
    return false;
  }
  return std::ranges::all_of(graph.users(normalised), is_supported);
}

}  // namespace

Graph fold_norm(const Graph& graph, Rewriter& rewriter) {
  std::map<Value, bool> folds;
  std::vector<Value> outputs;  // a node's outputs are visited one after another
  return rewriter.apply(graph, [&](const Value& value) -> Value {
    if (!product_of(*value.node)) return {};
    const Value x = rewriter.original().node->inputs.front();
    if (!x.node->as<op::Norm>()) return {};
    if (!folds.contains(x)) folds[x] = can_fold(graph, x, rewriter);
    if (!folds[x]) return {};
    if (value.index > 0) return outputs[value.index];
    outputs = with_norm_folded(*value.node);
    return rewriter.accept(outputs.front());
  });
}

}  // namespace windlass::passes
