#include "gpu/steps/prepare.h"

#include "gpu/steps/chain.h"

namespace windlass::gpu {
namespace {

PreparePhase plan_prepare(Planner& planner, const Value& x, const op::Norm* norm, DType to_type) {
  PreparePhase prepare{{.width = static_cast<int>(x.type().width()),
                        .from_type = code_of(x.dtype()),
                        .to_type = code_of(to_type),
                        .scale = 1}};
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
  prepare.record.scale = linear.scale;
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
  const PreparePhase planned = plan_prepare(planner, x, node->as<op::Norm>(), node->outputs.front().dtype);
  constexpr std::int64_t kWidestHead = 256;
  const std::int64_t width = x.type().width();
  Kernel& kernel = phase_kernel(planner.device(), "prepare_rows", width % 4 != 0, width <= kWidestHead);
  return [node, planned, &kernel](Recorder& recorder) {
    const PreparePhase prepare = bind_prepare(planned, recorder, node->inputs.front(), recorder.region({node}));
    recorder.launch(kernel, {prepare.record.rows}, prepare.record, prepare.at);
  };
}

}  // namespace windlass::gpu
