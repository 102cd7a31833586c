// The phase that normalises, scales and rounds rows: a Linear's prologue, or op::Norm.
#pragma once

#include "gpu/steps/phases.h"
#include "gpu/steps/step.h"

namespace windlass::gpu {

// Makes a product's operand from x.
PreparePhase plan_prologue(Planner& planner, const Value& x, const op::Linear& linear);
PreparePhase bind_prepare(PreparePhase prepare, Recorder& recorder, const Value& x, Region to);

}  // namespace windlass::gpu
