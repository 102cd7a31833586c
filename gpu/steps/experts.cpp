// op::Route, op::ExpertLinear and op::ExpertSum.
#include "gpu/steps/epilogue.h"
#include "gpu/steps/expert_product.h"
#include "gpu/steps/prepare.h"

namespace windlass::gpu {
namespace {

// Its output is in sorted rows if the next product takes it so (operand_layout.h), and otherwise dense.
class ExpertLinearStep {
 public:
  ExpertLinearStep(Planner& planner, const NodePtr& node, const op::ExpertLinear& op, const RowOrder& order)
      : out_{node},
        x_(node->inputs[op::ExpertLinear::kX]),
        choices_(node->inputs[op::ExpertLinear::kChoices]),
        experts_(op.experts),
        weights_(planner.weight(op.product.weight, order)),
        epilogue_(plan_epilogue(planner, node, op.product, order)),
        product_(planner, shape_of(op.product, order), epilogue_.record, experts_,
                 static_cast<int>(choices_.type().width()), choices_a_row(planner),
                 choices_.type().rows(planner.bounds())) {
    epilogue_.record.scatters = !planner.is_tiled(out_);
    if (planner.is_tiled(x_)) return;
    prologue_ = plan_prologue(planner, x_, op.product);
    const std::int64_t choices = choices_.type().elements(planner.bounds());
    Chain& chain = planner.chain();
    chain.plan_links(planner, 2).experts = true;
    chain.expert_table().reserve(choices, experts_);
    chain.reserve_operand(product_.most_operand_rows(choices_.type().rows(planner.bounds())), x_.type().width(),
                          op.product.precision);
  }

  void operator()(Recorder& recorder) const {
    Chain& chain = recorder.chain();
    const std::int64_t rows = choices_.type().rows(recorder.extents());
    SortPhase sort = chain.expert_table().sort(recorder.region(choices_), choices_.type().elements(recorder.extents()),
                                               experts_, product_.token_tile(rows));
    sort.record.is_gathered = product_.gathers(rows);
    sort.record.is_lone = rows == 1 && sort.record.tiles == sort.record.choices;
    const Region operand = prologue_ ? chain.operand() : recorder.region(x_);
    if (prologue_) {
      chain.add(sort);
      chain.add(Dispatch{bind_prepare(*prologue_, recorder, x_, operand), sort});
    }
    EpiloguePhase epilogue = epilogue_;
    epilogue.at[args::kFirstOutput] = recorder.region(out_);
    product_.record(recorder, weights_, operand, epilogue, sort);
  }

 private:
  int choices_a_row(const Planner& planner) const {
    if (planner.is_tiled(x_)) return 0;
    return x_.shape().front() == choices_.shape().front() ? static_cast<int>(choices_.type().width()) : 1;
  }

  Value out_;
  Value x_;
  Value choices_;
  int experts_;
  Region weights_;
  std::optional<PreparePhase> prologue_;  // absent if x arrives sorted
  EpiloguePhase epilogue_;
  ExpertProduct product_;
};

}  // namespace

Step plan_route(Planner& planner, const NodePtr& node) {
  const auto& route = *node->as<op::Route>();
  const Value& logits = node->inputs.front();
  RoutePhase planned{{.experts = static_cast<int>(logits.type().width()),
                      .top_k = route.top_k,
                      .is_sigmoid = route.scoring == Scoring::sigmoid,
                      .has_bias = static_cast<bool>(route.bias),
                      .normalises = route.normalise,
                      .scale = route.scale,
                      .has_scales = static_cast<bool>(route.expert_scales),
                      .has_shared = node->inputs.size() > 1}};
  if (route.bias) planned.at[args::kRouteBias] = planner.floats(route.bias.read_floats());
  if (route.expert_scales) planned.at[args::kRouteScales] = planner.floats(route.expert_scales.read_floats());
  PhaseFeatures& features = planner.chain().plan_links(planner, 1);
  features.experts = true;
  features.expert_scales |= static_cast<bool>(route.expert_scales);
  return [node, logits, planned](Recorder& recorder) {
    RoutePhase phase = planned;
    phase.record.rows = static_cast<int>(logits.type().rows(recorder.extents()));
    phase.at[args::kRouteLogits] = recorder.region(logits);
    if (planned.record.has_shared != 0) phase.at[args::kRouteSharedLogits] = recorder.region(node->inputs[1]);
    phase.at[args::kRouteChoices] = recorder.region({node, 0});
    phase.at[args::kRouteWeights] = recorder.region({node, 1});
    recorder.chain().add(phase);
  };
}

Step plan_expert_linear(Planner& planner, const NodePtr& node) {
  const auto& op = *node->as<op::ExpertLinear>();
  return ExpertLinearStep(planner, node, op, RowOrder::of(op.product, op.experts).value());
}

Step plan_expert_sum(Planner& planner, const NodePtr& node) {
  using enum op::ExpertSum::Operand;
  const Summation planned{.terms = {{.top_k = static_cast<int>(node->inputs[kWeights].type().width()),
                                     .type = code_of(node->inputs[kY].dtype()),
                                     .precision = code_of(node->as<op::ExpertSum>()->precision)}},
                          .epilogue = plan_bare_epilogue(planner, {node}, node->inputs[kResidual])};
  planner.chain().plan_links(planner, 1).experts = true;
  return [node, planned](Recorder& recorder) {
    Summation link = planned;
    link.terms.record.rows = static_cast<int>(node->outputs.front().rows(recorder.extents()));
    link.terms.at = {recorder.region(node->inputs[kY]), recorder.region(node->inputs[kWeights])};
    link.epilogue.at[args::kResidual] = recorder.region(node->inputs[kResidual]);
    link.epilogue.at[args::kFirstOutput] = recorder.region({node});
    recorder.chain().add(link);
  };
}

}  // namespace windlass::gpu
