// A JSON Schema's regular expressions are JavaScript's or Python's, and llguidance's are Rust's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/support/json.h"

namespace windlass {

// Expressions that a string must all match. The simpler lookaheads at a pattern's start become expressions of their
// own. If `lenient`, what Rust has no form for is left out, which may be everything.
std::vector<std::string> translate_pattern(std::string_view pattern, bool lenient);
// The strings that a pattern such as ^(a|b)[xy]?$ matches, if they are few. Empty for any other.
std::vector<std::string> literal_matches(std::string_view pattern);
// For a `propertyNames` that gives only a pattern, only lengths or only the format uuid.
std::optional<std::string> pattern_of_names(const Json& names);

}  // namespace windlass
