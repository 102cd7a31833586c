#include "server/chat/value_forms.h"

#include <algorithm>
#include <set>

#include "server/support/text.h"

namespace windlass {
namespace {

const Json kNull;
constexpr int kMostReferences = 512;  // followed for one value

std::string_view type_of(const Json& value) { return value.is_number_integer() ? "integer" : value.type_name(); }

// Each once, or the forms of a recursive schema would multiply at every level.
void add_forms(Forms& forms, const Json& schema, const Json& root) {
  for (const Json* form : alternatives_of(schema, root)) {
    if (std::ranges::count(forms, form) == 0) forms.push_back(form);
  }
}

bool any_allows(const Forms& forms, std::string_view type) {
  return std::ranges::any_of(forms, [&](const Json* form) { return allows_type(*form, type); });
}

}  // namespace

const Json& referent(const Json& reference, const Json& root) {
  try {
    return root.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const std::exception&) {
    return kNull;
  }
}

const Json& keyword(const Json& schema, const std::string& name) {
  return schema.contains(name) ? schema.at(name) : kNull;
}

Forms alternatives_of(const Json& schema, const Json& root) {
  Forms found;
  std::set<const Json*> seen;
  int references = 0;
  for (Forms pending{&schema}; !pending.empty();) {
    const Json& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&next).second) continue;
    const Json& choices = keyword(next, next.contains("anyOf") ? "anyOf" : "oneOf");
    const Json& parts = keyword(next, "allOf");
    if (next.contains("$ref") && ++references <= kMostReferences) {
      pending.push_back(&referent(next.at("$ref"), root));
    } else if (choices.is_array() && !next.contains("type")) {
      for (std::size_t index = choices.size(); index-- > 0;) pending.push_back(&choices[index]);
    } else if (parts.is_array() && parts.size() == 1 && !next.contains("properties")) {
      pending.push_back(&parts[0]);
    } else {
      found.push_back(&next);
    }
  }
  if (found.empty()) found.push_back(&kNull);
  return found;
}

Json listed_values(const Json& schema) {
  if (schema.contains("const")) return Json::array({schema.at("const")});
  return keyword(schema, "enum").is_array() ? schema.at("enum") : Json::array();
}

bool allows_type(const Json& schema, std::string_view type) {
  if (const Json values = listed_values(schema); !values.empty()) {
    return std::any_of(values.begin(), values.end(), [&](const Json& value) { return type_of(value) == type; });
  }
  const Json& types = keyword(schema, "type");  // one name iterates as a list of one
  return types.is_null() || std::any_of(types.begin(), types.end(), [&](const Json& name) {
           return name == Json(type) || (name == "number" && type == "integer");
         });
}

Forms forms_of_member(const Forms& objects, const std::string& key, const Json& root) {
  Forms listed;
  Forms unlisted;
  for (const Json* object : objects) {
    const Json& property = keyword(keyword(*object, "properties"), key);
    if (!property.is_null()) add_forms(listed, property, root);
    if (object->contains("additionalProperties")) add_forms(unlisted, object->at("additionalProperties"), root);
  }
  return !listed.empty() ? listed : !unlisted.empty() ? unlisted : Forms{&kNull};
}

Forms forms_of_item(const Forms& arrays, const Json& root) {
  Forms forms;
  for (const Json* array : arrays) {
    if (keyword(*array, "items").is_object()) add_forms(forms, array->at("items"), root);
    for (const Json& item : keyword(*array, "prefixItems")) add_forms(forms, item, root);
  }
  return forms.empty() ? Forms{&kNull} : forms;
}

bool is_always_text(const Forms& forms) {
  return std::ranges::none_of(std::array{"null", "boolean", "integer", "number", "array", "object"},
                              [&](const char* type) { return any_allows(forms, type); });
}

Json typed_value(const Forms& forms, std::string_view text) {
  // Templates show the model Python's spelling of these.
  const std::string_view word = trim(text);
  const std::optional<Json> value = try_parse_json(word == "None"                      ? "null"
                                                   : word == "True" || word == "False" ? to_lower(word)
                                                                                       : std::string(word));
  const bool fits = value && !value->is_string() && any_allows(forms, type_of(*value));
  return fits || (value && !any_allows(forms, "string")) ? *value : Json(text);
}

}  // namespace windlass
