#include "model_runner/routing_census.h"

namespace windlass {
namespace {

// Made from the optimised graph, so that it names the weights as the real program has packed them.
Graph choices_of(const Graph& text) {
  std::vector<Output> choices;
  for (const NodePtr& node : text.nodes()) {
    if (node->as<op::Route>() != nullptr) choices.push_back({"choices_" + std::to_string(choices.size()), Value{node}});
  }
  return {"routing", std::move(choices)};
}

std::int64_t count_distinct(Bytes bytes) {
  std::vector<std::int32_t> choices(bytes.size() / sizeof(std::int32_t));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(choices)).begin());
  std::ranges::sort(choices);
  return std::unique(choices.begin(), choices.end()) - choices.begin();
}

}  // namespace

std::vector<double> count_experts_reached(const Model& model, Backend& backend, const RunnerOptions& options,
                                          std::span<const Plan> plans) {
  const Graph text = model.text_graph(precision_on(backend, model.info()));
  const Graph graph = choices_of(optimise(text, backend, options.passes).graph);
  std::vector<double> reached(graph.outputs().size());
  if (reached.empty()) return reached;

  // The device may be nearly full, so scratch is planned for these steps alone.
  StepInputs inputs(model.info(), backend.device().page_size);
  Extents bounds = extents_of(options.bounds, model.info(), backend.device().page_size);
  bounds[Symbol::tokens] = bounds[Symbol::rows] = 1;
  for (const Plan& plan : plans) {
    const Extents extents = inputs.build(plan, bounds).extents;
    for (const Symbol symbol : {Symbol::tokens, Symbol::rows})
      bounds[symbol] = std::max(bounds[symbol], extents[symbol]);
  }

  const auto program = backend.compile(graph, bounds);
  for (const Plan& plan : plans) {
    program->enqueue(inputs.build(plan, bounds));
    const std::span<const Bytes> choices = program->collect();
    for (std::size_t layer = 0; layer < reached.size(); ++layer) {
      reached[layer] += static_cast<double>(count_distinct(choices[layer])) / static_cast<double>(plans.size());
    }
  }
  // A shared expert that a pass has put among them is not routed to.
  for (std::size_t layer = 0; layer < reached.size(); ++layer) {
    if (graph.outputs()[layer].value.node->inputs.size() > 1) --reached[layer];
  }
  return reached;
}

}  // namespace windlass
