// The phase that follows a product: what it computes, and where it writes.
#pragma once

#include "gpu/steps/phases.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

// `node` is the one that runs `linear`.
EpiloguePhase plan_epilogue(Planner& planner, const NodePtr& node, const op::Linear& linear, const RowOrder& order);
// One that only adds the residual, if there is one, and stores `out`.
EpiloguePhase plan_bare_epilogue(Planner& planner, const Value& out, const Value& residual);
// For an op::Linear.
EpiloguePhase bind_epilogue(EpiloguePhase epilogue, Recorder& recorder, const NodePtr& node);

}  // namespace windlass::gpu
