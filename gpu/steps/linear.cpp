// op::Linear.
#include "gpu/steps/epilogue.h"
#include "gpu/steps/prepare.h"
#include "gpu/steps/split_product.h"
#include "gpu/steps/tiled_product.h"

namespace windlass::gpu {
namespace {

class LinearStep {
 public:
  LinearStep(Planner& planner, const NodePtr& node, const op::Linear& linear, const RowOrder& order)
      : node_(node),
        x_(node->inputs[op::Linear::kX]),
        weights_(planner.weight(linear.weight, order)),
        epilogue_(plan_epilogue(planner, node, linear, order)),
        split_(planner, shape_of(linear, order), x_.type().rows(planner.bounds())),
        tiled_(planner, shape_of(linear, order), epilogue_.record, x_.type().rows(planner.bounds())) {
    if (planner.is_tiled(x_)) return;
    prepare_ = plan_prologue(planner, x_, linear);
    planner.chain().reserve_operand(x_.type().rows(planner.bounds()), x_.type().width(), linear.precision);
  }

  void operator()(Recorder& recorder) const {
    Chain& chain = recorder.chain();
    const Region operand = prepare_ ? chain.operand() : recorder.region(x_);
    if (prepare_) chain.add(bind_prepare(*prepare_, recorder, x_, operand));
    const EpiloguePhase epilogue = bind_epilogue(epilogue_, recorder, node_);
    const std::int64_t rows = x_.type().rows(recorder.extents());
    if (tiled_.suits(epilogue.record, rows)) {
      tiled_.record(recorder, weights_, operand, epilogue, rows);
    } else {
      split_.record(chain, weights_, operand, epilogue, rows);
    }
  }

 private:
  NodePtr node_;
  Value x_;
  Region weights_;
  std::optional<PreparePhase> prepare_;  // absent if x arrives as an operand already
  EpiloguePhase epilogue_;
  SplitProduct split_;
  TiledProduct tiled_;
};

}  // namespace

Step plan_linear(Planner& planner, const NodePtr& node) {
  const auto& linear = *node->as<op::Linear>();
  return LinearStep(planner, node, linear, RowOrder::of(linear).value());
}

}  // namespace windlass::gpu
