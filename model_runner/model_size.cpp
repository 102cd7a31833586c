#include "model_runner/model_size.h"

#include <algorithm>
#include <vector>

namespace windlass {
namespace {

std::size_t held_bytes(const Weight& weight) { return weight.rows() * weight.encoding().row_bytes(weight.columns()); }

void add_linear(ModelSize& size, const Weight& weight, const Dim& rows) {
  const std::int64_t products = rows.factor * weight.rows() * weight.columns();
  if (rows.symbol == Symbol::tokens) {
    size.token_products += products;
  } else if (rows.symbol == Symbol::rows) {
    size.logit_row_products += products;
  } else {
    size.cell_products += products;
    return;
  }
  size.step_bytes += held_bytes(weight);
}

void add_graph(ModelSize& size, const Graph& graph) {
  std::vector<Weight> weights;
  const auto hold = [&](const Weight& weight) {
    if (std::ranges::find(weights, weight) != weights.end()) return;
    weights.push_back(weight);
    size.weight_bytes += held_bytes(weight);
  };
  for (const NodePtr& node : graph.nodes()) {
    if (const auto* embed = node->as<op::Embed>()) {
      hold(embed->table);
    } else if (const auto* linear = node->as<op::Linear>()) {
      hold(linear->weight);
      add_linear(size, linear->weight, node->inputs[op::Linear::kX].shape().front());
    } else if (node->as<op::PagedAttention>() != nullptr) {
      size.attention_products += 2 * node->outputs[0].size(1) * node->outputs[0].size(2);
    }
  }
}

}  // namespace

ModelSize measure(const Model& model) {
  ModelSize size;
  add_graph(size, model.text_graph(DType::f32));
  if (model.info().vision) add_graph(size, model.vision_graph(DType::f32));
  return size;
}

}  // namespace windlass
