// What a tool's schema says of a value that is written without quotes.
#pragma once

#include <vector>

#include "server/json.h"

namespace windlass {

// The schemas that `schema` is a choice of, with references into `root` followed. There is at least one.
std::vector<const Json*> alternatives_of(const Json& schema, const Json& root);
// A schema's member, or null.
const Json& keyword(const Json& schema, const std::string& name);
// Its `enum` or `const`, as a list. Empty if it has neither.
Json listed_values(const Json& schema);
// For one alternative. `type` is a type's name in JSON Schema.
bool allows_type(const Json& schema, std::string_view type);

// `parameters` is the tool's schema, and `key` an argument's name.
bool is_always_text(const Json& parameters, const std::string& key);
// The JSON that `text` spells, if the argument may have that type or cannot be text; otherwise `text` itself.
Json typed_value(const Json& parameters, const std::string& key, std::string_view text);

}  // namespace windlass
