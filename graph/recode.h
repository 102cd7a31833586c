// Gives each weight an encoding that the back end has kernels for.
#pragma once

#include "graph/backend.h"

namespace windlass {

Weight held_by(const Backend& backend, const Weight& weight);
Graph recode_weights(const Graph& graph, const Backend& backend);

}  // namespace windlass
