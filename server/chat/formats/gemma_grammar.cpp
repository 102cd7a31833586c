// A tool's schema as a grammar in Gemma 4's notation.
#include <algorithm>
#include <map>

#include "server/chat/formats/gemma.h"
#include "server/chat/unquoted_text.h"
#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr const char* kAnyKey = R"(/[^\s:,{}\[\]<"][^:,{}\[\]<"\n]*/ ":")";

class ValueRules {
 public:
  ValueRules(GrammarWriter& writer, const CallableTool& tool) : writer_(writer), tool_(tool) {}

  // Schemas wait their turn, so that a long chain of references takes no stack.
  std::string arguments() {
    std::vector<std::string> shapes;
    for (const Json* form : alternatives_of(tool_.parameters, tool_.parameters)) shapes.push_back(object(*form));
    while (!pending_.empty()) {
      const Json* form = pending_.back();
      pending_.pop_back();
      writer_.define(rules_.at(form), body(*form));
    }
    return '(' + join(shapes, "|") + ')';
  }

 private:
  std::string value(const Json& schema) {
    std::vector<std::string> choices;
    for (const Json* form : alternatives_of(schema, tool_.parameters)) {
      if (*form == false) continue;
      if (!rules_.contains(form)) {
        rules_[form] = writer_.declare();
        pending_.push_back(form);
      }
      choices.push_back(rules_.at(form));
    }
    return '(' + join(choices, "|") + ')';
  }

  std::string constant(const Json& item) const {
    const std::string quote = writer_.tag(kGemmaQuote);
    if (item.is_string()) return quote + lark_literal(item.get_ref<const std::string&>()) + quote;
    if (!item.is_structured()) return lark_literal(dump(item));
    std::vector<std::string> parts;
    for (const auto& [key, part] : item.items()) {
      parts.push_back((item.is_object() ? lark_literal(key + ':') : "") + constant(part));
    }
    return item.is_object() ? R"("{")" + join(parts, R"(",")") + R"("}")" : R"("[")" + join(parts, R"(",")") + R"("]")";
  }

  std::string body(const Json& form) {
    std::vector<std::string> choices;
    for (const Json& item : listed_values(form)) choices.push_back(constant(item));
    if (!choices.empty()) return join(choices, "|");
    if (allows_type(form, "string")) {
      choices.push_back(writer_.tag(kGemmaQuote) + unquoted_text_rule(writer_, tool_, form, "", kGemmaQuote));
    }
    if (allows_type(form, "integer")) choices.push_back(number(form));
    if (allows_type(form, "boolean")) choices.emplace_back(R"("true" | "false")");
    if (allows_type(form, "null")) choices.emplace_back(R"("null")");
    if (allows_type(form, "array")) choices.push_back(array(form));
    if (allows_type(form, "object")) choices.push_back(object(form));
    static const Json kAnything;  // for a type that JSON does not have
    return choices.empty() ? value(kAnything) : join(choices, "|");
  }

  std::string number(const Json& form) {
    Json schema = {{"type", allows_type(form, "number") ? "number" : "integer"}};
    for (const char* name : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}) {
      if (form.contains(name)) schema[name] = form.at(name);
    }
    return writer_.include(mended_schema_grammar(std::move(schema), !tool_.strict));
  }

  // A tuple is written whole.
  std::string array(const Json& form) {
    refuse_if_strict(tool_, form, {"uniqueItems", "contains", "allOf", "anyOf", "oneOf", "not"});
    const Json& tuple = keyword(form, keyword(form, "items").is_array() ? "items" : "prefixItems");
    std::vector<std::string> items;
    for (const Json& item : tuple) items.push_back(value(item));
    const auto count = [&](const char* name, std::uint64_t absent) {
      return keyword(form, name).is_number_unsigned() ? form.at(name).get<std::uint64_t>() : absent;
    };
    const std::uint64_t least = count("minItems", 0);
    const std::uint64_t most = keyword(form, "items") == false ? 0 : count("maxItems", UINT64_MAX);
    if (!items.empty() || most == 0) return R"("[")" + join(items, R"(",")") + R"("]")";
    const std::string item = value(keyword(form, "items"));
    const std::string more = std::to_string(std::max<std::uint64_t>(least, 1) - 1) + ',' +
                             (most > INT32_MAX ? "" : std::to_string(most - 1));
    return R"("[" ()" + item + (most == 1 ? "" : R"(("," )" + item + "){" + more + '}') + (least == 0 ? ")?" : ")") +
           R"( "]")";
  }

  // The template sorts keys, so that is the order which the model knows.
  std::string object(const Json& form) {
    refuse_if_strict(tool_, form,
                     {"patternProperties", "propertyNames", "minProperties", "maxProperties", "allOf", "anyOf", "oneOf",
                      "not", "if", "dependentRequired", "dependentSchemas"});
    const Json& properties = keyword(form, "properties");
    const Json& required = keyword(form, "required");
    std::vector<std::string> keys;
    for (const auto& [key, schema] : properties.items()) {
      if (properties.is_object() && schema != false) keys.push_back(key);
    }
    for (const Json& key : required) {
      if (key.is_string() && !properties.contains(key)) keys.push_back(key.get<std::string>());
    }
    if (keys.empty()) return record(form);
    std::ranges::stable_sort(keys, std::greater(), to_lower);
    std::string first;  // the members from a key on: where none has been written yet, and where one has
    std::string later;
    bool may_be_empty = true;
    for (const std::string& key : keys) {
      const std::string member = writer_.rule(lark_literal(key + ':') + value(keyword(properties, key)));
      const bool is_optional = std::find(required.begin(), required.end(), Json(key)) == required.end();
      first = writer_.rule(member + later + (is_optional && !first.empty() ? '|' + first : ""));
      later = writer_.rule(R"(("," )" + member + (is_optional ? ")?" : ")") + later);
      may_be_empty = may_be_empty && is_optional;
    }
    return R"("{")" + first + (may_be_empty ? "?" : "") + R"("}")";
  }

  std::string record(const Json& form) {
    const Json& patterns = keyword(form, "patternProperties");
    const Json& values = patterns.empty() ? keyword(form, "additionalProperties") : patterns.front();
    if (values == false) return R"("{" "}")";
    const std::string member = writer_.rule(kAnyKey + value(values));
    return R"("{" ()" + member + R"(("," )" + member + R"()*)? "}")";
  }

  GrammarWriter& writer_;
  const CallableTool& tool_;
  std::map<const Json*, std::string> rules_;
  std::vector<const Json*> pending_;
};

}  // namespace

CallGrammar gemma_grammar(GrammarWriter& writer) {
  return writer.tagged_calls(writer.any_call([&](const CallableTool& tool) {
    return lark_literal(std::string(kGemmaCall) + tool.name) + ValueRules(writer, tool).arguments();
  }),
                             "");
}

}  // namespace windlass
