#include "server/chat/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "server/chat/schema_pattern.h"
#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::array kMapsOfSchemas = {"properties", "patternProperties", "$defs", "definitions"};
constexpr std::array kListsOfSchemas = {"anyOf", "oneOf", "allOf", "prefixItems", "items"};
constexpr std::array kSingleSchemas = {"items", "additionalItems", "additionalProperties"};
// Any other format only describes a string.
constexpr std::array kEnforcedFormats = {"date-time", "time", "date", "duration", "email",
                                         "hostname",  "ipv4", "ipv6", "uuid",     "uri"};
constexpr std::array kTypes = {"null", "boolean", "integer", "number", "string", "array", "object"};
// llguidance works out ranges of digits in 64-bit integers.
constexpr double kLargestBound = 9e18;

template <class Names>
bool is_one_of(const Json& name, const Names& names) {
  return std::ranges::any_of(names, [&](const char* known) { return name == known; });
}

bool has_any(const Json& schema, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return !keyword(schema, name).is_null(); });
}

bool holds_schemas(const std::string& name, const Json& value) {
  return value.is_object() ? is_one_of(name, kMapsOfSchemas) : value.is_array() && is_one_of(name, kListsOfSchemas);
}

// With `change` applied to each schema directly inside it.
template <class Change>
Json map_subschemas(const Json& schema, const Change& change) {
  Json::object_t changed;
  changed.reserve(schema.size() + 2);
  for (const auto& [name, value] : schema.items()) {
    const bool is_single = value.is_object() && is_one_of(name, kSingleSchemas);
    if (!holds_schemas(name, value)) {
      changed.emplace_back(name, is_single ? change(value) : value);
    } else if (value.is_array()) {
      Json::array_t list;
      for (const Json& inner : value) list.push_back(change(inner));
      changed.emplace_back(name, std::move(list));
    } else {
      Json::object_t map;
      map.reserve(value.size());
      for (const auto& [key, inner] : value.items()) map.emplace_back(key, change(inner));
      changed.emplace_back(name, std::move(map));
    }
  }
  return changed;
}

// The schemas that apply to the same value as this one.
Forms parts_of(const Json& schema, const Json& root) {
  Forms parts;
  if (schema.contains("$ref")) parts.push_back(&referent(schema.at("$ref"), root));
  for (const char* name : {"allOf", "anyOf", "oneOf"}) {
    for (const Json& part : keyword(schema, name)) parts.push_back(&part);
  }
  return parts;
}

Forms subschemas_of(const Json& schema) {
  Forms inner;
  for (const auto& [name, value] : schema.items()) {
    if (holds_schemas(name, value)) {
      for (const Json& part : value) inner.push_back(&part);
    } else if (is_one_of(name, kSingleSchemas)) {
      inner.push_back(&value);
    }
  }
  return inner;
}

// Adds to `seen` all that `next` leads to from `pending`, and returns what was new, in order.
template <class Next>
Forms reach(Forms pending, std::set<const Json*>& seen, const Next& next) {
  Forms found;
  for (std::size_t index = 0; index < pending.size(); ++index) {
    const Json* schema = pending[index];
    if (!schema->is_object() || !seen.insert(schema).second) continue;
    found.push_back(schema);
    std::ranges::copy(next(*schema), std::back_inserter(pending));
  }
  return found;
}

// Several schemas may each list some of its properties.
bool is_composed(const Json& schema) {
  std::size_t count = keyword(schema, "allOf").size();
  for (const char* name : {"$ref", "anyOf", "oneOf"}) count += has_any(schema, {name}) ? 1 : 0;
  return count + (has_any(schema, {"properties", "required"}) ? 1 : 0) > 1;
}

// The property whose value tells these objects apart, if there is one.
std::optional<std::string> tag_of(const Forms& objects) {
  for (const auto& candidate : keyword(*objects.front(), "properties").items()) {
    std::set<std::string> seen;
    const auto has_own_values = [&](const Json* object) {
      const Json values = listed_values(keyword(keyword(*object, "properties"), candidate.key()));
      return !values.empty() && keyword(*object, "type") == "object" &&
             std::all_of(values.begin(), values.end(),
                         [&](const Json& value) { return seen.insert(dump(value)).second; });
    };
    if (std::ranges::all_of(objects, has_own_values)) return candidate.key();
  }
  return std::nullopt;
}

void drop_idle_keywords(Json& schema) {
  std::vector<std::string> idle = {"deprecated", "contentSchema", "discriminator"};
  for (const auto& [name, value] : schema.items()) {
    const bool is_off = value == false && (name == "uniqueItems" || name == "not");
    const bool is_description = name == "format" && !is_one_of(value, kEnforcedFormats);
    if ((value.is_null() && name != "const") || is_off || is_description) idle.push_back(name);
  }
  for (const std::string& name : idle) schema.erase(name);
}

void narrow_bounds(Json& schema) {
  for (const char* name : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
    if (!keyword(schema, name).is_number()) continue;
    const auto bound = schema.at(name).get<double>();
    const bool is_lower = contains(name, "inimum");
    if ((is_lower ? -bound : bound) > kLargestBound) schema[name] = std::copysign(kLargestBound, bound);
  }
}

void mend_pattern(Json& schema, bool lenient) {
  if (!keyword(schema, "pattern").is_string()) return;
  const std::vector<std::string> patterns = translate_pattern(schema.at("pattern").get<std::string>(), lenient);
  patterns.empty() ? void(schema.erase("pattern")) : void(schema["pattern"] = patterns.front());
  for (std::size_t index = 1; index < patterns.size(); ++index) {
    if (!schema["allOf"].is_array()) schema["allOf"] = Json::array();
    schema["allOf"].push_back({{"pattern", patterns[index]}});
  }
}

// Mending copies schemas and follows references. This bounds what a small schema can make of that.
class Budget {
 public:
  bool allows(std::size_t steps) {
    spent_ += steps;
    return spent_ <= kMostSteps;
  }
  bool allows_copies(const Json& schema, std::size_t count) { return allows(count * (dump(schema).size() + 256)); }

 private:
  static constexpr std::size_t kMostSteps = 1 << 21;
  std::size_t spent_ = 0;
};

// A record's keys, as properties or a pattern of them.
void spell_out_property_names(Json& schema, const Json& names, Budget& budget) {
  const Json values = schema.value("additionalProperties", Json(true));
  const Json listed = listed_values(names);
  if (!listed.empty() && !budget.allows_copies(values, listed.size())) return;
  const bool is_free =
      listed.empty() && !has_any(names, {"pattern", "format", "minLength", "maxLength", "not", "allOf"});
  if (!is_free && has_any(schema, {"properties", "patternProperties"})) return;
  const std::optional<std::string> pattern = pattern_of_names(names);
  if (!listed.empty()) {
    for (const Json& name : listed)
      schema["properties"][name.is_string() ? name.get<std::string>() : dump(name)] = values;
  } else if (pattern) {
    schema["patternProperties"][*pattern] = values;
  } else if (!is_free) {
    return;
  }
  schema["additionalProperties"] = is_free ? values : Json(false);
  schema.erase("propertyNames");
}

// Once every key that a pattern matches is written, llguidance would still allow the comma before another.
void list_literal_patterns(Json& schema, Budget& budget) {
  if (!keyword(schema, "patternProperties").is_object() || !schema.value("properties", Json::object()).is_object())
    return;
  Json patterns = Json::object();
  const Json written = schema.at("patternProperties");
  for (const auto& [pattern, values] : written.items()) {
    std::vector<std::string> keys = literal_matches(pattern);
    if (!budget.allows_copies(values, keys.size())) keys.clear();
    const std::vector<std::string> translated = translate_pattern(pattern, false);
    if (keys.empty()) patterns[translated.size() == 1 ? translated.front() : pattern] = values;
    for (const std::string& key : keys) {
      Json& property = schema["properties"][key];
      property = property.is_null() || property == values ? values : Json{{"allOf", Json::array({property, values})}};
    }
  }
  patterns.empty() ? void(schema.erase("patternProperties")) : void(schema["patternProperties"] = std::move(patterns));
}

class Mender {
 public:
  Mender(const Json& root, bool lenient, bool is_tool) : root_(root), lenient_(lenient), is_tool_(is_tool) {
    std::set<const Json*> seen;
    for (const Json* schema : reach({&root}, seen, subschemas_of)) survey(*schema);
  }

  Json mend(const Json& original) {
    if (!original.is_object()) return original;
    if (keyword(original, "not") == true || keyword(original, "not") == Json::object()) return false;
    Json schema = map_subschemas(original, [this](const Json& inner) { return mend(inner); });
    drop_idle_keywords(schema);
    narrow_bounds(schema);
    mend_pattern(schema, lenient_);
    if (const Forms names = alternatives_of(keyword(original, "propertyNames"), root_);
        schema.contains("propertyNames") && names.size() == 1 && *names.front() != false) {
      spell_out_property_names(schema, *names.front(), budget_);
    }
    list_literal_patterns(schema, budget_);
    if (const auto tag = tags_.find(&original); tag != tags_.end()) require(schema, tag->second);
    if (tagged_unions_.contains(&original)) {
      schema["anyOf"] = Json(schema.at("oneOf"));
      schema.erase("oneOf");
    }
    if (!left_open_.contains(&original)) close(original, schema);
    return schema;
  }

 private:
  void survey(const Json& schema) {
    if (is_composed(schema)) {
      const auto all_inside = [this](const Json& part) {
        Forms inner = subschemas_of(part);
        if (part.contains("$ref")) inner.push_back(&referent(part.at("$ref"), root_));
        return inner;
      };
      reach(parts_of(schema, root_), left_open_, all_inside);
    }
    // With its tag required, no value fits two of a union's objects, so any of them is exactly one.
    if (!keyword(schema, "oneOf").is_array() || has_any(schema, {"anyOf", "$ref"})) return;
    Forms objects;
    for (const Json& branch : schema.at("oneOf")) {
      const Forms forms = alternatives_of(branch, root_);
      if (!budget_.allows(forms.size())) return;
      objects.insert(objects.end(), forms.begin(), forms.end());
    }
    const std::optional<std::string> tag = objects.empty() ? std::nullopt : tag_of(objects);
    if (!tag) return;
    tagged_unions_.insert(&schema);
    for (const Json* object : objects) tags_[object] = *tag;
  }

  static void require(Json& schema, const std::string& key) {
    Json& required = schema["required"];
    if (!required.is_array()) required = Json::array();
    if (std::find(required.begin(), required.end(), Json(key)) == required.end()) required.push_back(key);
  }

  void close(const Json& original, Json& schema) {
    std::set<const Json*> seen;
    const bool joins = is_composed(original);
    if (joins ? !budget_.allows(0) : !parts_of(original, root_).empty()) return;
    bool lists_any = is_tool_ && &original == &root_ && !joins;
    std::vector<std::string> unlisted;
    const Forms parts = reach({&original}, seen, [&](const Json& next) { return parts_of(next, root_); });
    budget_.allows(parts.size());
    for (const Json* part : parts) {
      if (has_any(*part, {"additionalProperties", "patternProperties", "propertyNames", "minProperties"})) return;
      const Json& properties = keyword(*part, "properties");
      if (!properties.is_null() && !properties.is_object()) return;
      lists_any = lists_any || !properties.empty();
      for (const auto& property : properties.items()) {
        if (part != &original) unlisted.push_back(property.key());
      }
      for (const Json& key : keyword(*part, "required")) {
        if (key.is_string() && !properties.contains(key)) unlisted.push_back(key.get<std::string>());
      }
    }
    if (!lists_any || !budget_.allows_copies(true, unlisted.size())) return;
    for (const std::string& key : unlisted) schema["properties"].emplace(key, true);
    schema["additionalProperties"] = false;
  }

  const Json& root_;
  bool lenient_;
  bool is_tool_;
  Budget budget_;
  std::set<const Json*> left_open_;  // closing one would shut out the properties of those that it is joined with
  std::set<const Json*> tagged_unions_;
  std::map<const Json*, std::string> tags_;
};

Json outline(const Json& original, const Json& root) {
  if (!original.is_object()) return true;
  const Json whole = map_subschemas(original, [&](const Json& inner) { return outline(inner, root); });
  Json kept = Json::object();
  for (const auto& [name, value] : whole.items()) {
    const auto is_type = [](const Json& type) { return is_one_of(type, kTypes); };
    const auto is_text = [](const Json& key) { return key.is_string(); };
    const bool is_list = value.is_array() && !value.empty();
    if ((name == "type" && !value.empty() && !value.is_object() && std::all_of(value.begin(), value.end(), is_type)) ||
        (name == "required" && is_list && std::all_of(value.begin(), value.end(), is_text)) ||
        ((name == "enum" || name == "anyOf" || name == "oneOf") && is_list) || name == "const" ||
        (name == "$ref" && referent(value, root).is_object()) ||
        (value.is_object() && is_one_of(name, std::array{"properties", "items", "$defs", "definitions"}))) {
      kept[name] = value;
    }
  }
  return kept;
}

}  // namespace

Json mend_schema(const Json& schema) { return Mender(schema, false, false).mend(schema); }

Json mend_parameters(Json parameters, bool lenient) {
  if (!parameters.is_object()) parameters = Json::object();
  if (lenient || keyword(parameters, "type").is_null()) parameters["type"] = "object";
  return Mender(parameters, lenient, true).mend(parameters);
}

Json outline_schema(const Json& schema) { return outline(schema, schema); }

}  // namespace windlass
