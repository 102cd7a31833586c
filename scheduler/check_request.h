// What makes a request one that can never run.
#pragma once

#include "model_runner/model.h"
#include "model_runner/plan.h"
#include "scheduler/request.h"

namespace windlass {

// Throws InvalidInput, naming the field.
void check_request(const Request& request, const ModelInfo& model, const PlanBounds& bounds);

}  // namespace windlass
