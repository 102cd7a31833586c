// JSON Schemas as Zod, Pydantic and tools' authors write them, respelled as llguidance enforces them. Whatever fits
// the result fits the original.
#pragma once

#include "server/support/json.h"

namespace windlass {

// An object that lists properties gets no others, unless it says that it may. What cannot be enforced stays, to be
// refused.
Json mend_schema(const Json& schema);
// The same for a tool's, which is an object even if it does not say so, and has no arguments if it lists none. If
// `lenient`, a pattern that cannot be enforced is dropped.
Json mend_parameters(Json parameters, bool lenient);
// Only its well-formed types, properties, items and choices.
Json outline_schema(const Json& schema);

}  // namespace windlass
