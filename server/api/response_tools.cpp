#include "server/api/response_tools.h"

#include "server/api/openai_input.h"

namespace windlass {
namespace {

std::string tool_type(const Field& tool) { return tool["type"].text_or("function"); }
bool is_callable(const Field& tool) { return tool_type(tool) == "function" || tool_type(tool) == "custom"; }

Json custom_function(const Field& tool) {
  Json input = {{"type", "string"}};
  const Field format = tool["format"];
  if (format && format["type"].one_of({"text", "grammar"}) == "grammar") {
    const std::string& definition = format["definition"].text();
    if (format["syntax"].one_of({"lark", "regex"}) == "regex") {
      input["pattern"] = "^(?:" + definition + ")$";
    } else {
      input["description"] = "Text that follows this Lark grammar:\n" + definition;
    }
  }
  const Json parameters = {{"type", "object"},
                           {"properties", {{kCustomInput, std::move(input)}}},
                           {"required", Json::array({kCustomInput})}};
  return {{"name", ""}, {"description", tool["description"].text_or("")}, {"parameters", parameters}};
}

class ToolReader {
 public:
  void add(const Field& tool, bool may_repeat) {
    if (tool_type(tool) != "namespace") return add_callable(tool, "", "", may_repeat);
    std::string preface = tool["description"].text_or("");  // said once, as it may be long
    for (const Field& member : tool["tools"].items(kMaxTools)) {
      add_callable(member, tool["name"].text(), std::exchange(preface, {}), may_repeat);
    }
  }

  // A choice may leave out a tool's namespace, or name a whole one.
  std::set<std::string> names_of(const Field& choice) const {
    const bool is_space = tool_type(choice) == "namespace";
    if (!is_space && !is_callable(choice)) return {};
    const ToolOrigin wanted = ToolOrigin::named_in(function_of(choice));
    if (!is_space && tools.origins.contains(wanted.function_name())) return {wanted.function_name()};
    std::set<std::string> names;
    for (const auto& [name, origin] : tools.origins) {
      if ((is_space ? origin.space : origin.name) == wanted.name && wanted.space.empty()) names.insert(name);
    }
    return names.empty() ? std::set{wanted.function_name()} : names;
  }

  ResponseTools tools;

 private:
  void add_callable(const Field& tool, const std::string& space, const std::string& preface, bool may_repeat) {
    if (!is_callable(tool)) return;
    const Field declaration = function_of(tool);
    const ToolOrigin origin{declaration["name"].text(), space, tool_type(tool) == "custom"};
    if (!tools.origins.emplace(origin.function_name(), origin).second && may_repeat) return;
    Json function = origin.is_custom ? custom_function(tool) : read_function(declaration);
    function["name"] = origin.function_name();
    if (!preface.empty()) function["description"] = preface + '\n' + declaration["description"].text_or("");
    tools.functions.add(std::move(function), declaration["name"]);
  }
};

}  // namespace

ToolOrigin ToolOrigin::named_in(const Field& object) {
  return {object["name"].text(), object["namespace"].text_or("")};
}

std::string ToolOrigin::function_name() const {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

ResponseTools read_response_tools(const Field& body, std::span<const Field> items) {
  ToolReader reader;
  for (const Field& tool : body["tools"].items(kMaxTools)) {
    reader.add(tool, false);
    if (!is_callable(tool) && tool_type(tool) != "namespace") continue;
    Json& declared = reader.tools.declared.emplace_back(function_of(tool).object());
    declared["type"] = tool_type(tool);
  }
  for (const Field& item : items) {
    const std::string type = item["type"].text_or("");
    if (type != "additional_tools" && type != "tool_search_output") continue;
    for (const Field& tool : item["tools"].items(kMaxTools)) reader.add(tool, true);
  }
  read_tool_choice(body, [&](const Field& choice) { return reader.names_of(choice); }, reader.tools.functions);
  return std::move(reader.tools);
}

std::string custom_input(const std::string& arguments) {
  for (const char* ending : {"", "}", "\"}"}) {
    const std::optional<Json> parsed = try_parse_json(arguments + ending);
    if (!parsed || !parsed->is_object()) continue;
    // A model may misname the one argument.
    const auto input = parsed->size() == 1 ? parsed->begin() : parsed->find(kCustomInput);
    if (input != parsed->end()) return input->is_string() ? input->get<std::string>() : dump(*input);
  }
  return arguments;
}

}  // namespace windlass
