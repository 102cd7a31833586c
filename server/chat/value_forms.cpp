#include "server/chat/value_forms.h"

#include <algorithm>
#include <set>

#include "server/text.h"

namespace windlass {
namespace {

const Json kNull;

const Json& referent(const Json& reference, const Json& root) {
  try {
    return root.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const std::exception&) {
    return kNull;
  }
}

std::string_view type_of(const Json& value) { return value.is_number_integer() ? "integer" : value.type_name(); }

std::vector<const Json*> forms_of_argument(const Json& parameters, const std::string& key) {
  std::vector<const Json*> forms;
  for (const Json* object : alternatives_of(parameters, parameters)) {
    const Json& property = keyword(keyword(*object, "properties"), key);
    if (property.is_null()) continue;
    for (const Json* form : alternatives_of(property, parameters)) forms.push_back(form);
  }
  return forms.empty() ? alternatives_of(keyword(parameters, "additionalProperties"), parameters) : forms;
}

bool any_allows(const std::vector<const Json*>& forms, std::string_view type) {
  return std::ranges::any_of(forms, [&](const Json* form) { return allows_type(*form, type); });
}

}  // namespace

const Json& keyword(const Json& schema, const std::string& name) {
  return schema.contains(name) ? schema.at(name) : kNull;
}

std::vector<const Json*> alternatives_of(const Json& schema, const Json& root) {
  std::vector<const Json*> found;
  std::set<const Json*> seen;
  for (std::vector<const Json*> pending{&schema}; !pending.empty();) {
    const Json& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&next).second) continue;
    const Json& choices = keyword(next, next.contains("anyOf") ? "anyOf" : "oneOf");
    const Json& parts = keyword(next, "allOf");
    if (next.contains("$ref")) {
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

bool is_always_text(const Json& parameters, const std::string& key) {
  const std::vector<const Json*> forms = forms_of_argument(parameters, key);
  return std::ranges::none_of(std::array{"null", "boolean", "integer", "number", "array", "object"},
                              [&](const char* type) { return any_allows(forms, type); });
}

Json typed_value(const Json& parameters, const std::string& key, std::string_view text) {
  // Templates show the model Python's spelling of these.
  const std::string_view word = trim(text);
  const std::optional<Json> value = try_parse_json(word == "None"                      ? "null"
                                                   : word == "True" || word == "False" ? to_lower(word)
                                                                                       : std::string(word));
  const std::vector<const Json*> forms = forms_of_argument(parameters, key);
  const bool fits = value && !value->is_string() && any_allows(forms, type_of(*value));
  return fits || (value && !any_allows(forms, "string")) ? *value : Json(text);
}

}  // namespace windlass
