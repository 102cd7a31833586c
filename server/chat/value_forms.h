// What a tool's schema says of a value that is written without quotes.
#pragma once

#include <vector>

#include "server/support/json.h"

namespace windlass {

using Forms = std::vector<const Json*>;

// The schemas that `schema` is a choice of, with references into `root` followed. There is at least one.
Forms alternatives_of(const Json& schema, const Json& root);
// The schema that a local `$ref` names, or null.
const Json& referent(const Json& reference, const Json& root);
// A schema's member, or null.
const Json& keyword(const Json& schema, const std::string& name);
// Its `enum` or `const`, as a list. Empty if it has neither.
Json listed_values(const Json& schema);
// For one alternative. `type` is a type's name in JSON Schema.
bool allows_type(const Json& schema, std::string_view type);

// What a member of these objects may be, and an item of these arrays.
Forms forms_of_member(const Forms& objects, const std::string& key, const Json& root);
Forms forms_of_item(const Forms& arrays, const Json& root);

bool is_always_text(const Forms& forms);
// The JSON that `text` spells, if the value may have that type or cannot be text; otherwise `text` itself.
Json typed_value(const Forms& forms, std::string_view text);

}  // namespace windlass
