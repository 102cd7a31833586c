// The grammar of keyed_call.h's calls.
#include <algorithm>

#include "server/chat/keyed_call.h"
#include "server/chat/unquoted_text.h"
#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// A part of the tool's schema, able to stand alone.
Json detached(const Json& part, const Json& root) {
  if (!contains(dump(part), R"("$ref":"#)")) return part.is_object() ? part : Json::object();
  const Json both = {{"allOf", Json::array({part})}, {"$defs", {{"root", root}}}};
  return Json::parse(replace_all(dump(both), R"("$ref":"#)", R"("$ref":"#/$defs/root)"));
}

// Through its closing tag.
std::string value(GrammarWriter& writer, const KeyedTags& tags, const CallableTool& tool, const Json& schema) {
  std::vector<std::string> choices;
  for (const Json* form : alternatives_of(schema, tool.parameters)) {
    if (*form == false) continue;
    const Json listed = listed_values(*form);
    if (listed.empty() && allows_type(*form, "string"))
      return unquoted_text_rule(writer, tool, *form, tags.padding, tags.after_value);
    if (listed.empty()) {
      choices.push_back(writer.include(mended_schema_grammar(detached(*form, tool.parameters), !tool.strict)));
    }
    for (const Json& item : listed) {
      choices.push_back(lark_literal(item.is_string() ? item.get<std::string>() : dump(item)));
    }
  }
  return '(' + join(choices, "|") + ')' + lark_literal(tags.padding) + writer.tag(tags.after_value);
}

// In the schema's order.
std::string arguments(GrammarWriter& writer, const KeyedTags& tags, const CallableTool& tool, const Json& object) {
  const Json& required = keyword(object, "required");
  Json properties = keyword(object, "properties").is_object() ? object.at("properties") : Json::object();
  for (const Json& key : required) {
    if (key.is_string()) properties.emplace(key.get<std::string>(), Json::object());
  }
  std::string sequence = lark_literal(tags.after_name);
  for (const auto& [key, schema] : properties.items()) {
    if (schema == false) continue;
    sequence += '(' + writer.tag(tags.before_key) + lark_literal(key) + writer.tag(tags.after_key);
    if (!tags.before_value.empty()) sequence += lark_literal("\n") + writer.tag(tags.before_value);
    sequence += lark_literal(tags.padding) + value(writer, tags, tool, schema) + lark_literal("\n");
    sequence += std::find(required.begin(), required.end(), Json(key)) == required.end() ? ")? " : ") ";
  }
  return sequence;
}

}  // namespace

CallGrammar keyed_call_grammar(GrammarWriter& writer, const KeyedTags& tags) {
  return writer.tagged_calls(writer.any_call([&](const CallableTool& tool) {
    std::vector<std::string> shapes;
    for (const Json* object : alternatives_of(tool.parameters, tool.parameters)) {
      shapes.push_back(arguments(writer, tags, tool, *object));
    }
    return lark_literal(std::string(tags.before_name) + tool.name) + '(' + join(shapes, "|") + ')' +
           lark_literal(tags.after_arguments);
  }));
}

}  // namespace windlass
