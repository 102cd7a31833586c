#include "model_runner/model_size.h"

#include <algorithm>
#include <vector>

#include "graph/recode.h"

namespace windlass {
namespace {

// `rows` are multiplied by a matrix of `elements`.
void add_products(ModelSize& size, std::int64_t elements, const Dim& rows) {
  std::int64_t& products = rows.symbol == Symbol::tokens ? size.token_products
                           : rows.symbol == Symbol::rows ? size.logit_row_products
                                                         : size.cell_products;
  products += rows.factor * elements;
}

void add_linear(ModelSize& size, const Weight& weight, const Dim& rows) {
  add_products(size, weight.rows() * weight.columns(), rows);
  if (rows.symbol == Symbol::tokens || rows.symbol == Symbol::rows) size.step_bytes += weight.held_bytes();
}

// `rows` has one for each choice of each token.
void add_experts(ModelSize& size, const op::ExpertLinear& linear, const Dim& rows) {
  const Weight& weight = linear.product.weight;
  add_products(size, weight.rows() / linear.experts * weight.columns(), rows);
  size.expert_bytes += weight.held_bytes() / linear.experts;
  size.experts = linear.experts;
}

// `weights` are those counted so far.
void add_graph(ModelSize& size, const Graph& graph, std::vector<Weight>& weights) {
  const auto hold = [&](const Weight& weight) {
    if (std::ranges::find(weights, weight) != weights.end()) return;
    weights.push_back(weight);
    size.weight_bytes += weight.held_bytes();
  };
  for (const NodePtr& node : graph.nodes()) {
    if (const auto* embed = node->as<op::Embed>()) {
      hold(embed->table);
    } else if (const auto* linear = node->as<op::Linear>()) {
      hold(linear->weight);
      add_linear(size, linear->weight, node->inputs[op::Linear::kX].shape().front());
    } else if (const auto* experts = node->as<op::ExpertLinear>()) {
      hold(experts->product.weight);
      add_experts(size, *experts, node->outputs[0].shape.front());
    } else if (const auto* attention = node->as<op::PagedAttention>()) {
      size.attention_products[attention->window] += 2 * node->outputs[0].size(1) * node->outputs[0].size(2);
    }
  }
}

}  // namespace

ModelSize measure(const Model& model, const Backend& backend) {
  ModelSize size;
  std::vector<Weight> weights;
  add_graph(size, recode_weights(model.text_graph(DType::f32), backend), weights);
  if (model.info().vision) add_graph(size, recode_weights(model.vision_graph(DType::f32), backend), weights);
  if (model.info().drafter) {
    ModelSize drafter;
    add_graph(drafter, recode_weights(model.draft_graph(DType::f32), backend), weights);
    size.weight_bytes += drafter.weight_bytes;
    size.draft_products = drafter.token_products + drafter.logit_row_products;
  }
  return size;
}

}  // namespace windlass
