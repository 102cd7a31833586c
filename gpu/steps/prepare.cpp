#include "gpu/steps/prepare.h"

#include "gpu/steps/chain.h"

namespace windlass::gpu {
namespace {

PreparePhase plan_prepare(Planner& planner, const Value& x, const op::Norm* norm, DType to_type) {
  PreparePhase prepare{{.width = static_cast<int>(x.type().width()),
                        .from_type = code_of(x.dtype()),
                        .to_type = code_of(to_type),
                        .multiplier = 1}};
  if (norm == nullptr) return prepare;
  prepare.record.norm = norm->kind == NormKind::rms ? args::kRmsNorm : args::kLayerNorm;
  prepare.record.epsilon = norm->epsilon;
  prepare.record.has_shift = static_cast<bool>(norm->shift);
  prepare.at[args::kPrepareGain] = planner.floats(norm->gain.read_floats());
  if (norm->shift) prepare.at[args::kPrepareShift] = planner.floats(norm->shift.read_floats());
  return prepare;
}

}  // namespace

PreparePhase plan_prologue(Planner& planner, const Value& x, const op::Linear& linear) {
  PreparePhase prepare = plan_prepare(planner, x, linear.norm ? &*linear.norm : nullptr, linear.precision);
  prepare.record.tiled = 1;
  prepare.record.multiplier = 1 / linear.scale;
  return prepare;
}

PreparePhase bind_prepare(PreparePhase prepare, Recorder& recorder, const Value& x, Region to) {
  prepare.record.rows = static_cast<int>(x.type().rows(recorder.extents()));
  prepare.at[args::kPrepareFrom] = recorder.region(x);
  prepare.at[args::kPrepareTo] = to;
  return prepare;
}

Step plan_norm(Planner& planner, const NodePtr& node) {
  const Value& x = node->inputs.front();
  const Value& residual = node->inputs.back();
  const std::int64_t width = x.type().width();
  PreparePhase planned = plan_prepare(planner, x, node->as<op::Norm>(), node->outputs.front().dtype);
  if (!residual) {
    constexpr std::int64_t kWidestHead = 256;
    Kernel& kernel = prepare_kernel(planner.device(), {.ragged = width % 4 != 0}, width <= kWidestHead);
    planner.chain().plan_passengers(planner, 1);
    const bool may_join =
        planner.chain().follows_a_mixer() && width % 4 == 0 && planner.device().policy().reorders_for_few_rows();
    return [node, x, planned, may_join, &kernel](Recorder& recorder) {
      const PreparePhase prepare = bind_prepare(planned, recorder, x, recorder.region({node}));
      if (may_join && recorder.chain().try_adding(prepare)) return;
      recorder.launch(kernel, {prepare.record.rows}, prepare.record, prepare.at);
    };
  }
  // A norm after a sublayer lies between two Linears, and so is a link of their chain.
  planned.record.has_residual = 1;
  planned.record.sum_scale = node->as<op::Norm>()->scale;
  planned.record.residual_type = code_of(residual.dtype());
  PhaseFeatures& features = planner.chain().plan_links(planner, 1);
  features.post_norms = true;
  features.ragged |= width % 4 != 0;
  return [node, x, residual, planned](Recorder& recorder) {
    PreparePhase prepare = bind_prepare(planned, recorder, x, recorder.region({node}));
    prepare.at[args::kPrepareResidual] = recorder.region(residual);
    recorder.chain().add(prepare);
  };
}

}  // namespace windlass::gpu
