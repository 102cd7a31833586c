#include "server/chat/unquoted_text.h"

#include <stdexcept>

#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

std::string length_bound(const Json& schema, const char* name, const char* absent) {
  return keyword(schema, name).is_number_unsigned() ? dump(schema.at(name)) : absent;
}

}  // namespace

void refuse_if_strict(const CallableTool& tool, const Json& schema, std::initializer_list<const char*> keywords) {
  for (const char* name : keywords) {
    if (!tool.strict || !schema.contains(name)) continue;
    throw std::invalid_argument("this model does not write its calls in JSON, so '" + std::string(name) +
                                "' is not supported; remove it, or 'strict', from " + tool.name);
  }
}

std::string unquoted_text_rule(GrammarWriter& writer, const CallableTool& tool, const Json& schema,
                               std::string_view padding, std::string_view closing) {
  refuse_if_strict(tool, schema, {"pattern", "format", "allOf", "anyOf", "oneOf", "not"});
  const std::string length = length_bound(schema, "minLength", "0") + ',' + length_bound(schema, "maxLength", "");
  const std::string escaped = replace_all(replace_all(closing, "/", "\\/"), "|", "\\|");
  return writer.text_through(closing, "(/(?s:.{" + length + "})/ & ~/(?s:.*)" + escaped + "(?s:.*)/)" +
                                          (padding.empty() ? "" : lark_literal(padding)));
}

}  // namespace windlass
